"""Where gradients are shared and applied: one device or DDP here, and ZeRO in zero.py."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import DistributedDataParallelKwargs
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from invar._utils.processes import reuse_freed_memory, usable_cores
from invar.errors import InvarError, Stopped
from invar.pretrain import cpu
from invar.pretrain.config import PretrainConfig
from invar.pretrain.distributed.ranks import Ranks

MAX_DEFAULT_WORKERS = 12


def start(config: PretrainConfig) -> "Engine":
    """The engine that the launcher asked for."""
    for name in ("FSDP", "MEGATRON_LM"):
        if _is_set(f"ACCELERATE_USE_{name}"):
            raise InvarError(f"invar does not train under {name}. Use launch/ddp.yaml.")
    on_cuda = torch.cuda.is_available() and not _is_set("ACCELERATE_USE_CPU")
    if _is_set("ACCELERATE_USE_DEEPSPEED"):
        from invar.pretrain.distributed.zero import Zero

        return Zero(config, on_cuda)
    return Engine(config, on_cuda)


class Engine:
    """Only the student is prepared: the teacher has no gradients to share."""

    def __init__(self, config: PretrainConfig, on_cuda: bool) -> None:
        self.config = config
        can_bf16 = on_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        self.bf16 = can_bf16 if config.precision == "auto" else config.precision == "bf16"
        self.compile = on_cuda if config.compile is None else config.compile
        self.compile_student = self.compile
        self.passes = _passes(config, on_cuda)
        AcceleratorState._reset_state(True)  # or a second run in this process keeps the first's
        GradientState._reset_state()
        self.accelerator = self._accelerator(on_cuda)
        self.device: torch.device = self.accelerator.device
        self.ranks = Ranks()
        if not on_cuda:
            reuse_freed_memory()

    def _accelerator(self, on_cuda: bool) -> Accelerator:
        return Accelerator(
            cpu=not on_cuda,  # without this, CPU ranks each believe that they are alone
            mixed_precision="no",  # the networks autocast for themselves, and keep fp32 weights
            dynamo_backend="no",
            gradient_accumulation_steps=self.passes,
            kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
        )

    @property
    def name(self) -> str:
        return "ddp" if isinstance(self.model, DistributedDataParallel) else "single"

    @property
    def workers(self) -> int:
        return default_workers(self.device) if self.config.workers is None else self.config.workers

    def prepare(self, student: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.trained = {name: p for name, p in student.named_parameters() if p.requires_grad}
        self.student, self.optimizer = student, optimizer
        self.model: Any
        self.model, _ = self.accelerator.prepare(student, optimizer)

    def backward(self, loss: Tensor) -> None:
        """`loss` is this pass's part of the mean over the whole batch."""
        self.accelerator.backward(loss * self.passes * self.ranks.count)  # both get averaged

    def step(self) -> Tensor:
        """Returns the gradient's norm, before clipping."""
        norm = nn.utils.clip_grad_norm_(self.trained.values(), self.config.optim.clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm

    @contextmanager
    def whole_student(self) -> Iterator[None]:
        """Inside this, which every rank must enter, the student's weights can be read."""
        yield

    def optimizer_state(self) -> dict[str, Tensor]:
        """The same whichever engine made it, so that any other can go on from it."""
        return {
            f"{name}/{key}": value
            for name, parameter in self.trained.items()
            for key, value in self.optimizer.state.get(parameter, {}).items()
        }

    def restore_optimizer(self, state: dict[str, Tensor]) -> None:
        if self.name == "ddp":
            # DDP regroups gradients after its first step, which changes how their sums round.
            self._rehearse()
            self.optimizer.zero_grad()
        for path, value in state.items():
            name, key = path.split("/")
            self.optimizer.state[self.trained[name]][key] = value.to(self.device, copy=True)

    def _rehearse(self) -> None:
        """The passes of a step, on blank crops, with gradients of zero."""
        sizes = [crops.size for crops in self.config.views.student]
        blanks = [torch.zeros(1, 1, 3, size, size, device=self.device) for size in sizes]
        for _ in range(self.passes):
            with self.accelerator.accumulate(self.model), torch.compiler.set_stance("force_eager"):
                outputs = self.model(blanks)
                self.backward(0 * torch.cat([outputs.cls, *outputs.heads.values()], dim=-1).sum())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, torch.OutOfMemoryError):
            raise InvarError(
                f"The GPU ran out of memory. Add --accumulation-steps {2 * self.passes}, which "
                "halves each pass and does not change the result."
            ) from None
        # After any other error, the other ranks may be waiting for this one, and this would hang.
        all_ranks_know = error is None or isinstance(error, InvarError | Stopped)
        if all_ranks_know and distributed.is_available() and distributed.is_initialized():
            distributed.destroy_process_group()


def default_workers(device: torch.device) -> int:
    if device.type == "cpu":
        return 0  # decoding is a hundredth of a step there
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(MAX_DEFAULT_WORKERS, usable_cores() // ranks_here - 1))


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true")


def _passes(config: PretrainConfig, on_cuda: bool) -> int:
    """How many forward and backward passes each rank makes in a step."""
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    # accelerate would let its own setting win over the one that it is given.
    launched = os.environ.pop("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "")
    asked = config.accumulation_steps or (int(launched) if launched.isdecimal() else None)
    if config.batch_size < ranks * (asked or 1):
        raise InvarError(
            f"batch_size is {config.batch_size}, too few pairs for {ranks} rank(s) with "
            f"{asked or 1} accumulation step(s) each. Use fewer of those, or a larger batch."
        )
    return asked or (1 if on_cuda else cpu.passes(config.views, config.batch_size // ranks))
