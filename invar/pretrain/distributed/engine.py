"""Where gradients are shared and applied: one device or DDP here, and ZeRO in zero.py."""

import math
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import DistributedDataParallelKwargs
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from invar._utils import compat
from invar._utils.processes import reuse_freed_memory, usable_cores
from invar._utils.progress import console
from invar.encoder.acceleration import has_bf16
from invar.errors import InvarError, Stopped, first_line
from invar.pretrain.config import PretrainConfig
from invar.pretrain.distributed.ranks import Ranks
from invar.pretrain.preflight import check_gpus, compile_problem, is_set

MAX_DEFAULT_WORKERS = 12
COMPILED_SHAPES = 64  # torch's default of 8 is soon used up, and it then runs uncompiled.
CPU_MICRO_BATCH_PIXELS = 650_000  # More pixels of student crops take memory, and are no faster.


@contextmanager
def start_engine(config: PretrainConfig) -> Iterator["Engine"]:
    """Start the engine that the launcher asked for. Its changes to the process end with it."""
    for name in ("FSDP", "MEGATRON_LM"):
        if is_set(f"ACCELERATE_USE_{name}"):
            raise InvarError(f"invar does not train under {name}. Use launch/ddp.yaml.")
    on_cuda = check_gpus()
    with warnings.catch_warnings(), ExitStack() as undo:
        undo.callback(_restore_environment, dict(os.environ))
        undo.callback(compat.reset_accelerate)
        engine_class = Engine
        if is_set("ACCELERATE_USE_DEEPSPEED"):
            from invar.pretrain.distributed.zero import ZeroEngine, configure_deepspeed

            undo.enter_context(configure_deepspeed(on_cuda))
            engine_class = ZeroEngine
        elif os.environ.get("WORLD_SIZE") == "1":
            os.environ.pop("LOCAL_RANK", None)  # Otherwise accelerate wraps a lone rank in DDP.
        engine = engine_class(config, on_cuda)
        undo.enter_context(torch.random.fork_rng([engine.device] if on_cuda else []))
        if not on_cuda:
            undo.enter_context(reuse_freed_memory())
        try:
            engine.check_compiler()
            if engine.compile:
                undo.enter_context(compat.recompile_limit(COMPILED_SHAPES))
            yield engine
        except torch.OutOfMemoryError:
            raise InvarError(
                f"The GPU ran out of memory. Add --accumulation-steps {2 * engine.micro_batches}, "
                "which halves each micro-batch and does not change the result."
            ) from None
        except compat.compiler_error() as error:
            raise InvarError(
                f"torch.compile failed ({first_line(error.inner_exception)}). Add --compile false "
                "to train without it, or --debug to see the cause."
            ) from None
        # After any other error, the other ranks may be waiting for this one, and this would hang.
        except (InvarError, Stopped):
            _leave_process_group()
            raise
        _leave_process_group()


class Engine:
    """The device, precision and optimizer of a run, on one device or under DDP.

    Only the student is wrapped, because the teacher has no gradients to share.
    """

    def __init__(self, config: PretrainConfig, on_cuda: bool) -> None:
        self.config = config
        can_bf16 = has_bf16(torch.device("cuda" if on_cuda else "cpu"))
        self.bf16 = can_bf16 if config.precision == "auto" else config.precision == "bf16"
        self.compile = on_cuda if config.compile is None else config.compile
        self.compile_student = self.compile
        self.micro_batches = _count_micro_batches(config, on_cuda)
        compat.reset_accelerate()
        self.accelerator = self._make_accelerator(on_cuda)
        self.device: torch.device = self.accelerator.device
        self.workers = default_workers(self.device) if config.workers is None else config.workers
        self.ranks = Ranks()

    def _make_accelerator(self, on_cuda: bool) -> Accelerator:
        return Accelerator(
            cpu=not on_cuda,  # Without this, CPU ranks each believe that they are alone.
            mixed_precision="no",  # The networks autocast for themselves, and keep fp32 weights.
            dynamo_backend="no",
            gradient_accumulation_steps=self.micro_batches,
            kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
        )

    def check_compiler(self) -> None:
        """If any rank cannot compile, refuse `compile: true`, and turn the default off on all."""
        problem = compile_problem(self.device) if self.compile else None
        problems = self.ranks.gather([f"on {platform.node()}: {problem}"] if problem else [])
        if not problems:
            return
        if self.config.compile:
            raise InvarError(f"torch.compile cannot run {problems[0]} Or add --compile false.")
        self.compile = False
        self.compile_student = False
        if self.ranks.is_main:
            console.print(f"Training is slower, because torch.compile cannot run {problems[0]}")

    @property
    def name(self) -> str:
        return "ddp" if isinstance(self.model, DistributedDataParallel) else "single"

    def seed(self, seed: int) -> None:
        """Seed the CPU and this rank's GPU alone, whose generators `start_engine` restores."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def prepare(self, student: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.trained = {name: p for name, p in student.named_parameters() if p.requires_grad}
        self.student = student
        self.optimizer = optimizer
        self.model: Any = self.accelerator.prepare(student, optimizer)[0]

    def scale_learning_rates(self, factor: float) -> None:
        """Set each parameter group's learning rate to this share of its peak."""
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor

    @contextmanager
    def accumulating(self) -> Iterator[nn.Module]:
        """Yield the wrapped student for one micro-batch. Ranks share gradients after the last."""
        with self.accelerator.accumulate(self.model):
            yield self.model

    def backward(self, loss: Tensor) -> None:
        """`loss` is this micro-batch's part of the mean over the whole batch.

        accelerate averages over micro-batches and ranks, so it is multiplied by both counts.
        """
        self.accelerator.backward(loss * self.micro_batches * self.ranks.count)

    def optimizer_step(self) -> Tensor:
        """Clip the gradient and apply it. Returns its norm before clipping."""
        norm = nn.utils.clip_grad_norm_(self.trained.values(), self.config.optim.clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm

    def gathered_student(self) -> AbstractContextManager[object]:
        """A context in which the student's whole weights can be read. Every rank must enter it."""
        return nullcontext()

    def optimizer_state(self) -> dict[str, Tensor]:
        """The optimizer's state by weight name, in a form that every engine can resume from."""
        return {
            f"{name}/{key}": value
            for name, parameter in self.trained.items()
            for key, value in self.optimizer.state.get(parameter, {}).items()
        }

    def restore_optimizer(self, state: dict[str, Tensor]) -> None:
        if self.name == "ddp":
            # DDP regroups gradients after its first step, which changes how their sums round.
            self._dry_run()
            self.optimizer.zero_grad()
        for path, value in state.items():
            name, key = path.split("/")
            self.optimizer.state[self.trained[name]][key] = value.to(self.device, copy=True)

    def _dry_run(self) -> None:
        """Run a step's forward and backward passes on blank crops, with gradients of zero."""
        sizes = [crops.size for crops in self.config.views.student]
        blanks = [torch.zeros(1, 1, 3, size, size, device=self.device) for size in sizes]
        for _ in range(self.micro_batches):
            with self.accumulating() as student, torch.compiler.set_stance("force_eager"):
                output = student(blanks)
                self.backward(0 * torch.cat([output.cls, *output.heads.values()], dim=-1).sum())


def default_workers(device: torch.device) -> int:
    if device.type == "cpu":
        return 0  # Decoding is a hundredth of a step there.
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(MAX_DEFAULT_WORKERS, usable_cores() // local_ranks - 1))


def _restore_environment(before: dict[str, str]) -> None:
    """Restore every variable, since accelerate and DeepSpeed set some of their own."""
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


def _leave_process_group() -> None:
    if distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()


def _count_micro_batches(config: PretrainConfig, on_cuda: bool) -> int:
    """How many forward and backward passes each rank makes in a step."""
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    # accelerate would let its own setting win over the one that it is given.
    launched = os.environ.pop("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "")
    requested = config.accumulation_steps or (int(launched) if launched.isdecimal() else None)
    if config.batch_size < ranks * (requested or 1):
        raise InvarError(
            f"batch_size is {config.batch_size}, too few pairs for {ranks} rank(s) with "
            f"{requested or 1} accumulation step(s) each. Use fewer of those, or a larger batch."
        )
    if requested or on_cuda:
        return requested or 1
    pairs = config.batch_size // ranks
    pixels = pairs * max(
        sum(crops.count * crops.size**2 for crops in views.student) for views in config.views.cycle
    )
    return min(pairs, math.ceil(pixels / CPU_MICRO_BATCH_PIXELS))
