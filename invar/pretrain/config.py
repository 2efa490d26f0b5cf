"""The `pretrain:` section of a recipe."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from invar.config import Count, NonNegative, Positive, Share, Whole, settings
from invar.pretrain.losses import LossConfig
from invar.pretrain.views import ViewsConfig


@settings
class OptimConfig:
    lr: Annotated[Positive, Field(le=1)] = 5e-5
    """The peak, for the last block. It is not scaled by the batch size."""
    head_lr: Annotated[Positive, Field(le=1)] = 1e-3
    """The peak for heads, which start untrained."""
    layer_decay: Annotated[Positive, Field(le=1)] = 1.0
    """Each block's rate over that of the block after it."""
    warmup_share: Share = 0.1
    """The share of the steps over which the rate rises. It then falls along a cosine."""
    final_lr_share: Share = 0.02
    weight_decay: NonNegative = 0.04
    clip_norm: Positive = 3.0


@settings
class TeacherConfig:
    momentum: Share = 1.0
    """Of the moving average of the student, rising to 1 along a cosine. 1 is a frozen teacher."""


@settings
class PretrainConfig:
    MAY_CHANGE: ClassVar = ("workers", "log_every", "checkpoint_every", "compile", "backbone")

    backbone: str = "facebook/dinov2-small"
    """Whatever `invar.load` takes. The run remembers a hash of its weights."""
    steps: Annotated[Count, Field(le=100_000_000)]
    batch_size: Annotated[Count, Field(le=65_536)]
    """Pairs in each step, over all ranks together."""
    seed: Whole = 0
    views: ViewsConfig
    loss: LossConfig
    teacher: TeacherConfig = TeacherConfig()
    optim: OptimConfig = OptimConfig()

    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """"auto" is bf16 autocast on CUDA. Weights, teacher and loss are always fp32."""
    compile: bool | None = None
    """torch.compile. By default, on CUDA only."""
    workers: Annotated[Whole, Field(le=128)] | None = None
    """Loading processes for each rank. By default none on CPU, and up to 12 on CUDA."""
    log_every: Count = 10
    checkpoint_every: Count = 500

    def __post_init__(self) -> None:
        aligned = any(crops.aligned for crops in self.views.student)
        for name, term in self.loss.active().items():
            if term.NEEDS_ALIGNED and not aligned:
                raise ValueError(f"loss.{name} needs crops in views.student with 'aligned: true'")
