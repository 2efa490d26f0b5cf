"""The `render:` section of a recipe."""

from typing import Annotated, ClassVar

from pydantic import Field

from invar.config import Count, Pixels, Positive, Share, Whole, settings


@settings
class RenderConfig:
    # Files may move: the corpus remembers a hash of their content instead.
    MAY_CHANGE: ClassVar = ("workers", "mjcf", "states")

    pairs: Annotated[Count, Field(ge=3, le=100_000_000)] = 3000
    """States to render, over all three splits."""
    seed: Whole = 0
    workers: Annotated[Count, Field(le=512)] | None = None
    """Processes. By default, one for each core."""
    height: Pixels = 256
    width: Pixels = 256
    draws: Annotated[Count, Field(le=16)] = 1
    """Randomized views of each state."""
    fixed: tuple[str, ...] = ()
    """Appearance factors that stay as in the clean view."""
    cameras: tuple[str, ...] = ()
    """By default all the scene's, or "orbit", a free camera, if it has none."""

    robot: str = "builtin"
    mjcf: str | None = None
    """A scene to render in place of the robot at its table."""
    states: str | None = None
    """Recorded qpos for that scene. Without it, poses are sampled."""
    pose_spread: Share = 0.25
    """How far a sampled hinge strays from its keyframe, as a share of its range or a half turn."""

    holdout_share: Annotated[Positive, Field(le=1 / 3)] = 0.07
    """The share of the pairs that val gets, and test too."""
    holdout_limit: Count = 2000
    """The most pairs that either gets."""
    pairs_per_episode: Annotated[Count, Field(le=1000)] = 8
    pairs_per_shard: Annotated[Count, Field(le=10_000)] = 1000
    jpeg_quality: Annotated[Count, Field(le=100)] = 92

    def __post_init__(self) -> None:
        if self.states and not self.mjcf:
            raise ValueError("--states needs --mjcf, the scene that they were recorded in")
