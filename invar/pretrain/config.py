"""The `pretrain:` section of a recipe. `--help` imports this, so it must not need timm."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from invar.config import (
    Count,
    DirName,
    Names,
    NonNegative,
    NonNegativeInt,
    Pixels,
    Positive,
    Share,
    settings,
)
from invar.errors import InvarError
from invar.pretrain.loader.config import AnchorConfig, DataConfig
from invar.pretrain.losses import LossConfig

UNIFORMS_PER_CROP = 4
UNIFORMS_PER_COMPOSITE = 96

UpToOne = Annotated[Positive, Field(le=1)]


@settings
class CropsConfig:
    """A group of random resized crops of one size."""

    count: Annotated[Count, Field(le=32)] = 1
    """The number of these crops that are cut from each frame."""
    size: Pixels
    """A crop's side in pixels, which must be a multiple of the backbone's patch size."""
    scale: tuple[UpToOne, UpToOne] = (0.32, 1.0)
    """The least and the most of the frame's area that a crop covers."""

    def __post_init__(self) -> None:
        if self.scale[0] > self.scale[1]:
            raise ValueError("scale should be [least, most]")


@settings
class StudentCropsConfig(CropsConfig):
    """A group of the student's crops."""

    aligned: bool = False
    """Make each crop a window of whole patches from a teacher's crop, as the loss terms on patches
    need. `scale` is then ignored."""
    clean: bool = False
    """Cut these crops from the teacher's frame, and not from the randomized one."""


@settings
class CompositingConfig:
    """Domain randomization of the student's crops on the training device."""

    photos: DirName | None = None
    """A folder of photographs of cluttered places, to use as backdrops beside the rendered rooms.
    At most 2,000 are read."""
    photo_share: Share = 0.5
    """The share of the backdrops that come from `photos`."""
    clean: Share = 0.125
    """The share of the student's crops that show the clean render, as a policy will see it."""
    backdrop: Share = 0.85
    """The share of the student's other crops whose scenery is replaced by a backdrop. For real
    pairs it is 0.3 of this."""
    anchored: Share = 0.0
    """The share of the backdrops that the teacher sees too, behind the clean render. The
    `semantic` term then keeps their features, which reduces forgetting."""


@settings
class ViewsConfig:
    """The crops that the teacher and the student see (multi-crop)."""

    teacher: CropsConfig
    """The teacher's crops, which are cut from the clean view."""
    student: Annotated[tuple[StudentCropsConfig, ...], Field(min_length=1)]
    """A list of groups of the student's crops, which are cut from the randomized view. Each has a
    `count`, `size` and `scale`, and may be `aligned` with a teacher's crop or `clean`."""
    sizes: tuple[Pixels, ...] = ()
    """Sides in pixels that the steps take in turn, for an encoder that must work at many
    resolutions. They replace the size of every crop, which must itself be one of them."""
    frame_size: Pixels = 256
    """Each pair is first cut to a random square, which is resized to this many pixels a side."""
    flip: bool = True
    """Mirror half of the pairs, both views alike."""
    focus: Share = 0.0
    """The share of the pairs whose crops are placed over a random robot link or object."""
    compositing: CompositingConfig | None = None
    """Paste the foreground of the student's randomized crops over new backdrops at every step."""

    def __post_init__(self) -> None:
        if any(crops.aligned and crops.size > self.teacher.size for crops in self.student):
            raise ValueError("an aligned student crop cannot be larger than the teacher's")
        crop_sizes = {crops.size for crops in (self.teacher, *self.student)}
        if self.sizes and (len(crop_sizes) > 1 or self.teacher.size not in self.sizes):
            raise ValueError(
                f"sizes is {list(self.sizes)}, so the teacher's and the student's crops must share "
                "one of those sizes. To set theirs freely, give --views.sizes []"
            )
        first, *others = self.student
        is_same = first.aligned and not first.clean and first.size == self.teacher.size
        if self.anchors_backdrops and (
            others or not is_same or first.count * self.teacher.count > 1
        ):
            raise ValueError(
                "compositing.anchored needs one teacher's crop, and one aligned student crop of "
                "the same size from the randomized view"
            )

    def at_step(self, step: int) -> "ViewsConfig":
        """The views of one step, whose crops have that step's size."""
        if not self.sizes:
            return self
        # Each round starts one further on, so that no size keeps in phase with the data's mix.
        rounds, place = divmod(step, len(self.sizes))
        return self.at_size(self.sizes[(rounds + place) % len(self.sizes)])

    def at_size(self, size: int) -> "ViewsConfig":
        """The same views, with every crop of every step this many pixels a side."""
        student = tuple(replace(crops, size=size) for crops in self.student)
        return replace(self, teacher=replace(self.teacher, size=size), student=student, sizes=())

    @property
    def cycle(self) -> list["ViewsConfig"]:
        """The views of one round of steps, which takes each size once."""
        return [self.at_size(size) for size in self.sizes] or [self]

    @property
    def anchors_backdrops(self) -> bool:
        return bool(self.compositing and self.compositing.anchored)

    @property
    def num_uniforms(self) -> int:
        """How many random numbers a sample's crops need."""
        composites = sum(crops.count for crops in self.student) if self.compositing else 0
        return self.num_box_uniforms + UNIFORMS_PER_COMPOSITE * composites

    @property
    def num_box_uniforms(self) -> int:
        """How many of a sample's leading random numbers set its flip and crop boxes."""
        return 1 + UNIFORMS_PER_CROP * sum(crops.count for crops in (self.teacher, *self.student))

    def check_fits(self, patch_size: int) -> None:
        for size in (*self.sizes, *(crops.size for crops in (self.teacher, *self.student))):
            if size % patch_size:
                nearest = max(1, round(size / patch_size)) * patch_size
                field = "views.sizes" if size in self.sizes else "views"
                raise InvarError(
                    f"A crop in '{field}' is {size} px, which is not a multiple of this "
                    f"backbone's {patch_size} px patches. Set its size to {nearest}."
                )


@settings
class LoraConfig:
    """LoRA adapters, which train in place of the backbone's weights."""

    rank: Annotated[Count, Field(le=1024)] = 16
    """The rank of the LoRA adapter on each linear layer."""
    blocks: Count | None = None
    """Adapt only this many blocks, counted from the last. By default, all of them."""
    init: str | None = None
    """A finished run, RUN@STEP or a bundled encoder, whose adapters to start from. A frozen
    teacher is still the backbone without them."""


@settings
class OptimConfig:
    """AdamW and its learning-rate schedule."""

    lr: UpToOne = 5e-5
    """The peak learning rate of the last block. It is not scaled by the batch size."""
    head_lr: UpToOne = 1e-3
    """The peak learning rate of the heads, which start untrained."""
    layer_decay: UpToOne = 1.0
    """Layer-wise decay: each block's learning rate over that of the block after it."""
    warmup_share: Share = 0.1
    """The share of the steps over which the learning rate rises linearly to its peak."""
    final_lr_share: Share = 0.02
    """After the warm-up, the learning rate falls along a cosine to this share of its peak."""
    weight_decay: NonNegative = 0.04
    """AdamW's weight decay. Biases, norms and learned tokens have none."""
    clip_norm: Positive = 3.0
    """The gradient is clipped to this norm."""


@settings
class TeacherConfig:
    """The network that gives the student its targets."""

    momentum: Share = 1.0
    """The momentum of the teacher's exponential moving average (EMA) of the student. It rises to 1
    along a cosine. 1 is a frozen teacher."""
    sees: Literal["clean", "randomized"] = "clean"
    """The view that the teacher gets. "randomized" is the paper's ablation: the teacher then gets
    another randomized view than the student, if the corpus has several."""

    @property
    def uses_ema(self) -> bool:
        return self.momentum < 1


@settings
class ValidationConfig:
    """Scoring the encoder during training, to choose the best checkpoint."""

    every: Count = 1000
    """The number of steps between validations. The last step is validated too."""
    pairs: Annotated[NonNegativeInt, Field(le=16_384)] | None = None
    """The number of pairs from the val split, which are held in memory. By default 1,024 on CUDA
    and 48 on a CPU. 0 turns validation off."""
    probe_pairs: Annotated[NonNegativeInt, Field(le=16_384)] | None = None
    """The number of pairs from the train split that the action probes are fitted on. By default
    4,096 on CUDA and 96 on a CPU."""
    twins: Names = ()
    """Folders of twins to measure transfer on, as `invar eval transfer` does."""
    select_by: Literal["patch_matching", "action_probe", "relative_error", "last"] = (
        "patch_matching"
    )
    """The metric that picks the best checkpoint. "relative_error" is measured on the twins."""

    def __post_init__(self) -> None:
        if self.select_by == "relative_error" and not self.twins:
            raise ValueError("select_by: relative_error needs some folders in 'twins'")

    def main_metric(self, measured: Collection[str]) -> str | None:
        """Of the metrics that could be measured, the one that a checkpoint is judged by."""
        preferred = "relative_error" if self.select_by == "last" else self.select_by
        return next((name for name in (preferred, "patch_matching") if name in measured), None)


@settings
class PretrainConfig:
    """The settings of `invar pretrain`."""

    MAY_CHANGE: ClassVar = (
        *("backbone", "accumulation_steps", "compile", "workers", "log_every", "trackers"),
        *("checkpoint_every", "keep_checkpoints", "max_damaged_share", "stop_on_collapse"),
    )

    backbone: str = "facebook/dinov2-small"
    """The pretrained ViT: anything that `invar.load` takes. The run stores its weights' hash."""
    steps: Annotated[Count, Field(le=100_000_000)]
    """The number of optimizer steps."""
    batch_size: Annotated[Count, Field(le=65_536)]
    """The number of pairs in each step, over all ranks and micro-batches together."""
    seed: NonNegativeInt = 0
    """Decides the order of the data, the crops, and the first weights of heads and adapters."""
    views: ViewsConfig
    """The crops that the teacher and the student see."""
    loss: LossConfig
    """The loss terms. The loss is their weighted sum, and setting one to null removes it."""
    teacher: TeacherConfig = TeacherConfig()
    """The teacher: frozen, or an exponential moving average of the student."""
    optim: OptimConfig = OptimConfig()
    """AdamW and its learning-rate schedule."""
    adapters: LoraConfig | None = None
    """Train LoRA adapters, which export merges into the weights. With null, every weight trains."""
    data: DataConfig = DataConfig()
    """How the corpora are mixed, and the subset of their pairs to train on."""
    anchor: AnchorConfig | None = None
    """Unlabeled real frames to mix into each batch, on which the student stays near the teacher."""
    validation: ValidationConfig = ValidationConfig()
    """Scoring the encoder during training, to choose the best checkpoint."""

    accumulation_steps: Count | None = None
    """The number of micro-batches that a rank cuts its share of a batch into. It saves memory, and
    does not change the result. By default 1 on CUDA, and on a CPU as many as keep each small."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """The precision of the forward passes. "auto" is bf16 autocast where the processor or GPU
    has instructions for it. The weights, the EMA and the loss are always fp32."""
    compile: bool | None = None
    """Whether to use torch.compile. By default on CUDA only, and only if a compiler works."""
    workers: Annotated[NonNegativeInt, Field(le=128)] | None = None
    """The number of loading processes for each rank. By default 0 on a CPU and up to 12 on CUDA."""
    log_every: Count = 10
    """The number of steps between lines of metrics.jsonl."""
    trackers: Names = ()
    """accelerate's trackers to log to besides metrics.jsonl and TensorBoard, such as wandb."""
    checkpoint_every: Count = 500
    """The number of steps between checkpoints. A validation saves one too."""
    keep_checkpoints: Annotated[Count, Field(ge=2)] = 2
    """How many of the newest checkpoints are kept. The best one is kept as well."""
    max_damaged_share: Annotated[NonNegative, Field(le=0.5)] = 0.05
    """Damaged samples are skipped up to this share of any one corpus (at most 0.5). Past it, the
    run saves and stops."""
    stop_on_collapse: bool = True
    """Stop with a diagnosis when the features or the teacher's targets collapse."""

    @property
    def exported_network(self) -> Literal["teacher", "student"]:
        """The network that becomes the encoder: the EMA teacher if there is one."""
        return "teacher" if self.teacher.uses_ema else "student"

    @property
    def needs_masks(self) -> bool:
        terms = self.loss.active().values()
        return bool(self.views.focus or self.views.compositing or any(t.NEEDS_MASKS for t in terms))

    def __post_init__(self) -> None:
        counts = [crops.count for crops in self.views.student if crops.aligned]
        for name, term in self.loss.active().items():
            if term.NEEDS_ALIGNED and not counts:
                raise ValueError(f"loss.{name} needs crops in views.student with 'aligned: true'")
            if term.NEEDS_ALIGNED and self.views.anchors_backdrops and not term.READS_ANCHORED:
                raise ValueError(
                    f"loss.{name} needs a teacher that sees no backdrop, so set "
                    "views.compositing.anchored to 0"
                )
            if term.NEEDS_TWO_ALIGNED and (len(counts) < 2 or len(set(counts)) > 1):
                raise ValueError(
                    f"loss.{name} needs two or more aligned entries in views.student, of one count"
                )
