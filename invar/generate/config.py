"""The `render:` section of a recipe."""

from typing import Annotated, ClassVar

from pydantic import Field

from invar.config import Count, Names, NonNegative, Pixels, Positive, Share, Text, Whole, settings

PATH_FIELDS = ("mjcf", "states", "meshes", "textures", "backgrounds", "calibration", "twin")


@settings
class MixEntry:
    robot: str
    tasks: Annotated[Names, Field(min_length=1)] = ("play",)
    weight: Positive = 1.0
    """Its share of the episodes is this over the sum of the weights. Its tasks share it equally."""


@settings
class RenderConfig:
    # Files may move: the corpus remembers a hash of each instead.
    MAY_CHANGE: ClassVar = ("workers", "worker_timeout", "job", "jobs", *PATH_FIELDS)

    pairs: Annotated[Count, Field(ge=3, le=100_000_000)] = 3000
    """States to render, over all three splits."""
    seed: Whole = 0

    mix: Annotated[tuple[MixEntry, ...], Field(min_length=1)] = (MixEntry(robot="builtin"),)
    meshes: Text | None = None
    """A folder of OBJ and STL files, to scatter among the built-in objects."""
    mjcf: Text | None = None
    """A scene to render in place of the mix."""
    states: Text | None = None
    """Recorded qpos for that scene. Without it, poses are sampled."""
    pose_spread: Share = 0.25
    """How far a sampled hinge strays from its keyframe, as a share of its range or a half turn."""

    state_jitter: Annotated[NonNegative, Field(le=1)] = 0.0
    """Above 0, poses are sampled around `states`, with this deviation (rad), and repeat none."""

    twin: Text | None = None
    """A twin whose real frames are paired with their renders, in place of the mix."""
    twin_episodes: Names = ()
    """Those to take. By default the first, which hold about half of the frames."""

    height: Pixels = 256
    width: Pixels = 256
    cameras: Names = ()
    """Names or patterns. By default all the scene's, or "orbit", a free camera, if it has none."""
    fisheye_share: Share = 0.15
    """The share of the pairs that are seen through a fisheye lens, both views alike."""
    mesh_tolerance: NonNegative = 0.0015
    """How far a drawn mesh may stray from its file (m). 0 draws every triangle."""

    draws: Annotated[Count, Field(le=16)] = 1
    """Randomized views of each state."""
    fixed: Names = ()
    """Appearance factors that stay as in the clean view."""
    protect: Names = ()
    """Names or patterns of geoms and bodies that keep their colour."""
    own_colors: Share = 0.0
    """The share of the train split's randomized views in which the foreground is not repainted."""
    textures: Text | None = None
    """A folder of photographs of surfaces."""
    backgrounds: Text | None = None
    """A folder of photographs or panoramas of places."""
    photo_share: Share = 0.5
    """The share of textures and backgrounds that come from those folders."""
    calibration: Text | None = None
    """A file from `invar calibrate camera`: the real camera's grade, noise and background."""

    holdout_share: Annotated[Positive, Field(le=1 / 3)] = 0.07
    """The share of the pairs that val gets, and test too."""
    holdout_limit: Count = 2000
    """The most pairs that either gets."""
    pairs_per_episode: Annotated[Count, Field(le=1000)] = 8
    pairs_per_shard: Annotated[Count, Field(le=10_000)] = 1000
    jpeg_quality: Annotated[Count, Field(le=100)] = 92

    workers: Annotated[Count, Field(le=512)] | None = None
    """Processes. By default, one for each core."""
    worker_timeout: Positive = 300
    """Seconds without a pair after which a worker is replaced."""
    jobs: Annotated[Count, Field(le=100_000)] = 1
    """Independent commands that share the shards of one corpus."""
    job: Whole = 0
    """Which of those this is, from 0."""

    def __post_init__(self) -> None:
        if self.states and not self.mjcf:
            raise ValueError("--states needs --mjcf, the scene that they were recorded in")
        if self.meshes and self.mjcf:
            raise ValueError("--meshes cannot be used with --mjcf: put them in that scene instead")
        if self.twin and (self.mjcf or self.calibration or self.jobs > 1):
            raise ValueError(
                "--twin has its own scene, and takes no --mjcf, --calibration or --jobs"
            )
        if self.twin_episodes and not self.twin:
            raise ValueError("--twin-episodes needs --twin")
        if self.job >= self.jobs:
            raise ValueError(f"--job counts from 0, so it must be below --jobs ({self.jobs})")
