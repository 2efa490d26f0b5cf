"""DeepSpeed's ZeRO, which spreads the optimizer over the ranks, and at stage 3 the student too."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from accelerate import Accelerator, DeepSpeedPlugin
from torch import Tensor

from invar._utils import compat
from invar.errors import InvarError, require_extras
from invar.pretrain.distributed.engine import Engine

MOMENTS = ("exp_avg", "exp_avg_sq")
BUCKET_WEIGHTS = 20_000_000  # DeepSpeed's default takes gigabytes, and is for far larger models.


@contextmanager
def configure_deepspeed(on_cuda: bool) -> Iterator[None]:
    """Import DeepSpeed and quiet it. The caller restores the environment and warning filters."""
    require_extras("deepspeed")
    os.environ.pop("ACCELERATE_USE_CPU", None)  # Under it, accelerate ignores DeepSpeed.
    if not on_cuda:
        os.environ |= {"DS_ACCELERATOR": "cpu", "ACCELERATE_TORCH_DEVICE": "cpu"}
    from deepspeed.utils import logger

    # DeepSpeed calls names that torch has deprecated, and the warning comes at every step.
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")
    with ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        if not on_cuda:
            undo.enter_context(compat.no_deepspeed_shm_comm())
        yield


class ZeroEngine(Engine):
    """The engine for ZeRO stages 2 and 3. Make it inside `configure_deepspeed`."""

    def _make_accelerator(self, on_cuda: bool) -> Accelerator:
        import deepspeed

        self.deepspeed: Any = deepspeed
        if not on_cuda:
            deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
        accelerator = Accelerator(
            mixed_precision="no",  # DeepSpeed's bf16 would round the weights that the EMA reads.
            dynamo_backend="no",
            gradient_accumulation_steps=self.micro_batches,
            deepspeed_plugin=self._plugin(),
        )
        compat.set_world_size(accelerator, torch.distributed.get_world_size())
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
        for feature, is_set in unsupported.items():
            if is_set:
                raise InvarError(
                    f"The DeepSpeed config has {feature}, which invar does not support. Start from "
                    "launch/zero2.yaml or launch/zero3.yaml."
                )
        # Stage 3 hooks every layer, which leaves torch.compile nothing to fuse.
        self.compile_student &= plugin.zero_stage != 3
        for bucket in ("reduce_bucket_size", "allgather_bucket_size"):
            zero.setdefault(bucket, BUCKET_WEIGHTS)
        settings |= {
            "train_batch_size": "auto",
            "train_micro_batch_size_per_gpu": 1,  # Only DeepSpeed's statistics use this.
            "gradient_accumulation_steps": self.micro_batches,
            "gradient_clipping": self.config.optim.clip_norm,
            "fp16": {"enabled": False},
            "bf16": {"enabled": False},
        }
        return plugin

    @property
    def name(self) -> str:
        return f"zero{int(self.model.zero_optimization_stage())}"

    def optimizer_step(self) -> Tensor:
        """Return the gradient's norm. accelerate has stepped already, in the last backward pass."""
        norm = torch.as_tensor(self.model.get_global_grad_norm(), device=self.device).float()
        return torch.where(norm < 0, torch.nan, norm)  # DeepSpeed reports a NaN as -1.

    def gathered_student(self) -> AbstractContextManager[object]:
        return self.deepspeed.zero.GatheredParameters(list(self.student.parameters()))

    def optimizer_state(self) -> dict[str, Tensor]:
        compat.relink_zero_optimizer_state(self.model.optimizer)
        steps = next(iter(self.optimizer.state.values()))["step"]
        read = self.deepspeed.utils.safe_get_full_optimizer_state
        state = {f"{name}/step": steps.clone() for name in self.trained}
        for name, parameter in self.trained.items():
            state |= {f"{name}/{key}": read(parameter, key).cpu() for key in MOMENTS}
        return state

    def restore_optimizer(self, state: dict[str, Tensor]) -> None:
        self.scale_learning_rates(0.0)
        self._dry_run()  # Only a step makes DeepSpeed lay the optimizer's state out.
        compat.relink_zero_optimizer_state(self.model.optimizer)
        write = self.deepspeed.utils.safe_set_full_optimizer_state
        for name, parameter in self.trained.items():
            for key in MOMENTS:
                write(parameter, state[f"{name}/{key}"].to(self.device), key)
        for partition in self.optimizer.state.values():
            partition["step"].copy_(state[f"{name}/step"])
