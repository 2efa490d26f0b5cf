"""The `demos:`, `policy:` and `rollout:` sections of a recipe."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from invar.config import Count, Names, NonNegative, Pixels, Positive, Share, Text, Whole, settings
from invar.errors import suggest

# The appearance factors that each condition draws, once for an episode.
CONDITIONS: dict[str, tuple[str, ...]] = {
    "clean": (),
    "lighting": ("lights", "sensor"),
    "surfaces": ("materials", "table", "background"),
    "clutter": ("clutter",),
    "all": ("lights", "sensor", "materials", "table", "background", "clutter"),
    "objects": (),
}
UNSEEN_OBJECTS = {"grasp": "grasp_unseen"}  # the task that "objects" plays instead

Workers = Annotated[Count, Field(le=512)] | None
Episodes = Annotated[Count, Field(le=100_000)]


@settings
class DemosConfig:
    MAY_CHANGE: ClassVar = ("workers", "human")

    task: Text
    robot: Text | None = None
    """By default, the first that can do the task."""
    episodes: Annotated[Episodes, Field(ge=2)] = 200
    """Successful ones. Failures are left out."""
    seed: Whole = 0
    noise: Annotated[NonNegative, Field(le=2)] = 0.3
    """Pushes the arm off its path, by this share of each step, so that the data shows recovery."""
    human: Text | None = None
    """For Push-T: a .npz of people's episodes, to take in place of the expert's."""
    workers: Workers = None


@settings
class RuntimeConfig:
    """Fields that training and rollouts share."""

    MAY_CHANGE: ClassVar = ("workers", "device", "textures", "backgrounds")

    textures: Text | None = None
    backgrounds: Text | None = None
    """Folders of photographs, as for `render:`."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of the encoder. "auto" is bf16 where the processor or the GPU has instructions for it."""
    device: Text | None = None
    workers: Workers = None
    """Processes that simulate and render. By default, one for each core."""


@settings
class PolicyConfig(RuntimeConfig):
    cameras: Names | None = None
    """By default all of a dataset's, or "fixed" and the robot's own. [] is a blind policy."""
    size: Pixels = 224
    """Frames are resized until their shorter side is about this, and never cropped."""
    proprioception: Text = "observation.state"
    """Its column, in a LeRobot dataset."""
    stride: Annotated[Count, Field(le=100)] = 1
    """Train on every nth frame."""
    draws: Annotated[Whole, Field(le=32)] = 0
    """Randomized views of each frame, beside the clean one: domain randomization."""

    chunk: Annotated[Count, Field(le=200)] = 16
    """Actions that are predicted from one look."""
    execute: Count = 8
    """How many of those are carried out before the next look."""
    width: Annotated[Count, Field(le=1024)] = 128
    queries: Annotated[Count, Field(le=64)] = 8
    """Attention maps over each camera's patches."""
    modes: Annotated[Count, Field(le=32)] = 1
    """Chunks to choose among, for demonstrations that do one thing in several ways."""

    epochs: Annotated[Count, Field(ge=5, le=100_000)] = 100
    batch_size: Annotated[Count, Field(le=65_536)] = 64
    lr: Annotated[Positive, Field(le=1)] = 1e-3
    weight_decay: NonNegative = 0.05
    dropout: Annotated[Share, Field(lt=1)] = 0.1
    disturbance: Annotated[NonNegative, Field(le=4)] = 0.5
    """The strength of the noise on the features, whichever encoder they are from."""
    seed: Whole = 0
    validation_episodes: Annotated[Whole, Field(le=10_000)] = 20
    """Clean closed-loop ones, for each checkpoint. With none, the held-out loss chooses."""

    def __post_init__(self) -> None:
        if self.execute > self.chunk:
            raise ValueError(f"execute cannot be more than chunk ({self.chunk})")
        if self.cameras and len(set(self.cameras)) < len(self.cameras):
            raise ValueError("cameras names one twice")


@settings
class RolloutConfig(RuntimeConfig):
    condition: Text = "clean"
    episodes: Episodes = 50
    seed: Whole = 0
    """Decides the layouts and the appearances, so that every policy meets the same episodes."""
    split: Literal["train", "val", "test"] = "test"
    """Whose appearance families are drawn. Each has its own layouts too."""
    videos: Annotated[Whole, Field(le=100)] = 2
    """Film the first so many episodes."""

    def __post_init__(self) -> None:
        if self.condition not in CONDITIONS:
            raise ValueError(
                f"there is no condition '{self.condition}'. "
                + suggest(self.condition, CONDITIONS).rstrip(".")
            )
