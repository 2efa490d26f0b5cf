"""The `pretrain:` section of a recipe."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from invar.config import Count, Names, NonNegative, Positive, Share, Whole, settings
from invar.pretrain.loader.config import AnchorConfig, DataConfig
from invar.pretrain.losses import LossConfig
from invar.pretrain.views import ViewsConfig


@settings
class LoraConfig:
    rank: Annotated[Count, Field(le=1024)] = 16
    blocks: Count | None = None
    """Adapt only this many blocks, from the last. By default, all."""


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
    sees: Literal["clean", "randomized"] = "clean"
    """"randomized" is the paper's ablation. It takes another draw than the student, if it can."""

    @property
    def moves(self) -> bool:
        return self.momentum < 1


@settings
class ValidationConfig:
    every: Count = 1000
    """Steps. The last step is validated too."""
    pairs: Annotated[Whole, Field(le=16_384)] | None = None
    """From the val split. By default 1,024 on CUDA and 48 on a CPU. 0 turns validation off."""
    probe_pairs: Annotated[Whole, Field(le=16_384)] | None = None
    """From the train split, to fit the action probes on. By default 4,096 and 96."""
    twins: Names = ()
    """Folders of twins to measure transfer on, as `invar eval transfer` does."""
    select_by: Literal["patch_matching", "action_probe", "relative_error", "last"] = (
        "patch_matching"
    )
    """What makes a checkpoint the best. "relative_error" is on the twins."""

    def __post_init__(self) -> None:
        if self.select_by == "relative_error" and not self.twins:
            raise ValueError("select_by: relative_error needs some folders in 'twins'")


@settings
class PretrainConfig:
    MAY_CHANGE: ClassVar = (
        *("backbone", "accumulation_steps", "compile", "workers", "log_every", "trackers"),
        *("checkpoint_every", "keep_checkpoints", "max_damaged_share", "stop_on_collapse"),
    )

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
    adapters: LoraConfig | None = None
    data: DataConfig = DataConfig()
    anchor: AnchorConfig | None = None
    validation: ValidationConfig = ValidationConfig()

    accumulation_steps: Count | None = None
    """Passes that a rank cuts its share of a batch into. It saves memory, and changes nothing."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """"auto" is bf16 autocast on CUDA. Weights, teacher and loss are always fp32."""
    compile: bool | None = None
    """torch.compile. By default, on CUDA only."""
    workers: Annotated[Whole, Field(le=128)] | None = None
    """Loading processes for each rank. By default none on CPU, and up to 12 on CUDA."""
    log_every: Count = 10
    trackers: Names = ()
    """Those of accelerate's to log to, besides metrics.jsonl and TensorBoard."""
    checkpoint_every: Count = 500
    keep_checkpoints: Annotated[Count, Field(ge=2)] = 2
    """The newest. The best is kept as well."""
    max_damaged_share: Annotated[NonNegative, Field(le=0.5)] = 0.05
    """Of any one corpus. Up to this, damaged samples are skipped."""
    stop_on_collapse: bool = True

    @property
    def exported(self) -> str:
        """The moving average if there is one, and else the student."""
        return "teacher" if self.teacher.moves else "student"

    @property
    def needs_masks(self) -> bool:
        terms = self.loss.active().values()
        return bool(self.views.focus or self.views.compositing or any(t.NEEDS_MASKS for t in terms))

    def __post_init__(self) -> None:
        counts = [crops.count for crops in self.views.student if crops.aligned]
        for name, term in self.loss.active().items():
            if term.NEEDS_ALIGNED and not counts:
                raise ValueError(f"loss.{name} needs crops in views.student with 'aligned: true'")
            if term.NEEDS_TWO_WINDOWS and (len(counts) < 2 or len(set(counts)) > 1):
                raise ValueError(
                    f"loss.{name} needs two or more aligned entries in views.student, of one count"
                )
