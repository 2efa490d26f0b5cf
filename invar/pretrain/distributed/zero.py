"""DeepSpeed's ZeRO, which spreads the optimiser over the ranks, and at stage 3 the student too."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate import Accelerator, DeepSpeedPlugin
from torch import Tensor

from invar.errors import InvarError, require_extras
from invar.pretrain.distributed.engine import Engine

MOMENTS = ("exp_avg", "exp_avg_sq")
BUCKET = 20_000_000  # weights. DeepSpeed's default takes gigabytes, and is for far larger models.


class Zero(Engine):
    def _accelerator(self, on_cuda: bool) -> Accelerator:
        require_extras("deepspeed")
        os.environ.pop("ACCELERATE_USE_CPU", None)  # under which accelerate ignores DeepSpeed
        if not on_cuda:
            os.environ |= {"DS_ACCELERATOR": "cpu", "ACCELERATE_TORCH_DEVICE": "cpu"}
        import deepspeed

        self.deepspeed: Any = deepspeed
        deepspeed.utils.logger.setLevel(logging.ERROR)
        # DeepSpeed calls names that torch has deprecated, and the warning comes at every step.
        warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")
        if not on_cuda:
            # Gloo does the job of this extension, which would need a compiler.
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
            deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
        accelerator = Accelerator(
            mixed_precision="no",  # DeepSpeed's bf16 would round the weights that the teacher reads
            dynamo_backend="no",
            gradient_accumulation_steps=self.passes,
            deepspeed_plugin=self._plugin(),
        )
        # On the CPU, accelerate tells every rank that it is the only one.
        accelerator.state.num_processes = torch.distributed.get_world_size()
        return accelerator

    def _plugin(self) -> DeepSpeedPlugin:
        plugin = DeepSpeedPlugin(zero3_init_flag=False)
        settings = plugin.deepspeed_config
        zero = settings["zero_optimization"]
        offloads = (zero.get(f"offload_{part}") or {} for part in ("optimizer", "param"))
        unsupported = {
            "a ZeRO stage other than 2 or 3": plugin.zero_stage not in (2, 3),
            "offloading": any(offload.get("device", "none") != "none" for offload in offloads),
            "an optimizer or a scheduler": "optimizer" in settings or "scheduler" in settings,
        }
        for what, is_there in unsupported.items():
            if is_there:
                raise InvarError(
                    f"The DeepSpeed config has {what}, which invar does not take. Start from "
                    "launch/zero2.yaml or launch/zero3.yaml."
                )
        # Stage 3 hooks every layer, which leaves torch.compile nothing to fuse.
        self.compile_student &= plugin.zero_stage != 3
        for bucket in ("reduce_bucket_size", "allgather_bucket_size"):
            zero.setdefault(bucket, BUCKET)
        settings |= {
            "train_batch_size": "auto",
            "train_micro_batch_size_per_gpu": 1,  # only its own statistics use this
            "gradient_accumulation_steps": self.passes,
            "gradient_clipping": self.config.optim.clip_norm,
            "fp16": {"enabled": False},
            "bf16": {"enabled": False},
        }
        return plugin

    @property
    def name(self) -> str:
        return f"zero{int(self.model.zero_optimization_stage())}"

    def step(self) -> Tensor:
        """accelerate has already stepped, in the last backward pass."""
        norm = torch.as_tensor(self.model.get_global_grad_norm(), device=self.device).float()
        return torch.where(norm < 0, torch.nan, norm)  # DeepSpeed says -1 for that

    @contextmanager
    def whole_student(self) -> Iterator[None]:
        with self.deepspeed.zero.GatheredParameters(list(self.student.parameters())):
            yield

    def optimizer_state(self) -> dict[str, Tensor]:
        self._link_every_group()
        steps = next(iter(self.optimizer.state.values()))["step"]
        read = self.deepspeed.utils.safe_get_full_optimizer_state
        state = {f"{name}/step": steps.clone() for name in self.trained}
        for name, parameter in self.trained.items():
            state |= {f"{name}/{key}": read(parameter, key).cpu() for key in MOMENTS}
        return state

    def restore_optimizer(self, state: dict[str, Tensor]) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = 0.0
        self._rehearse()  # only a step makes DeepSpeed lay the optimiser's state out
        self._link_every_group()
        write = self.deepspeed.utils.safe_set_full_optimizer_state
        for name, parameter in self.trained.items():
            for key in MOMENTS:
                write(parameter, state[f"{name}/{key}"].to(self.device), key)
        for partition in self.optimizer.state.values():
            partition["step"].copy_(state[f"{name}/step"])

    def _link_every_group(self) -> None:
        """Stage 2 maps weights to their optimiser state when only the first group has any."""
        optimizer = self.model.optimizer
        if getattr(optimizer, "_hp_optimizer_states_linked", False):
            optimizer._hp_optimizer_states_linked = False
            optimizer._lazy_init_hp_params_optimizer_state()
