"""The `render:` section of a recipe."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from invar.config import (
    Count,
    DirName,
    FileName,
    Names,
    NonNegative,
    NonNegativeInt,
    Pixels,
    Positive,
    Share,
    Text,
    comma_separated,
    settings,
)

PATH_FIELDS = (
    *("mjcf", "states", "demos", "meshes"),
    *("textures", "backgrounds", "calibration", "twin"),
)
MAX_SHARDS = 100_000  # Every process holds the plan of each, and the manifest lists them all.

Groups = Annotated[
    tuple[Annotated[NonNegativeInt, Field(le=5)], ...], BeforeValidator(comma_separated)
]


@settings
class MixEntry:
    """One robot of a mix, and the tasks that it does."""

    robot: str
    """The robot's name: builtin, panda, aloha, or another of the built-in robots."""
    tasks: Annotated[Names, Field(min_length=1)] = ("play",)
    """The tasks that this robot does. They share its episodes equally."""
    weight: Positive = 1.0
    """This robot's share of the episodes is its weight over the sum of the mix's weights."""


@settings
class RenderConfig:
    """The settings of `invar render`, which makes a corpus of clean and randomized pairs."""

    # Files may move: the corpus remembers a hash of each instead.
    MAY_CHANGE: ClassVar = ("workers", "worker_timeout", "job", "jobs", "env", *PATH_FIELDS)

    pairs: Annotated[Count, Field(ge=3, le=100_000_000)] = 3000
    """The number of states to render, over all three splits."""
    seed: NonNegativeInt = 0
    """The seed of the episodes, the viewpoints and the appearances."""

    mix: Annotated[tuple[MixEntry, ...], Field(min_length=1)] = (MixEntry(robot="builtin"),)
    """The robots and tasks that states come from. By default, the built-in arm at play."""
    varied_scenes: bool = False
    """Whether each episode of the mix gets its own table, floor, walls, sky and lights, and 3 to 10
    textured objects. Cameras then range from close-ups to the whole robot."""
    meshes: DirName | None = None
    """A folder of OBJ and STL files, to scatter among the built-in objects."""
    mjcf: FileName | None = None
    """An MJCF scene to render in place of the mix."""
    states: FileName | None = None
    """A file of recorded qpos for the `mjcf` scene. Without it, poses are sampled."""
    demos: FileName | None = None
    """Demonstrations whose states to render: a robomimic file, ACT's episodes or a LeRobot dataset.
    Unless they hold their own model, add `env` or `mjcf`."""
    env: Text | None = None
    """Your environment, as MODULE:FACTORY or a Gymnasium id. Without `demos`, its expert or else
    random actions give the states."""
    state_columns: Names | None = None
    """The columns of `demos` that together hold the state. By default, the one that fits."""
    pose_spread: Share = 0.25
    """How far a sampled hinge strays from its keyframe, as a share of its range or a half turn."""

    state_jitter: Annotated[NonNegative, Field(le=1)] = 0.0
    """Above 0, poses are sampled around `states`, with this standard deviation in radians, and
    repeat none of them. Slides and free bodies move by 0.25 m for each radian.
    """

    twin: DirName | None = None
    """A twin whose real frames are paired with their renders, in place of the mix."""
    twin_episodes: Names = ()
    """The twin's episodes to pair. By default the first, which hold about half of its frames."""

    height: Pixels = 256
    """The frames' height in pixels, from 16 to 2048. A camera keeps its vertical field of view."""
    width: Pixels = 256
    """The frames' width in pixels, from 16 to 2048."""
    heights: Annotated[tuple[Pixels, ...], BeforeValidator(comma_separated)] = ()
    """Heights of which each pair takes one at random, keeping the shape of `height` and `width`.
    Repeat a value to make it more common."""
    cameras: Names = ()
    """Names or patterns of the cameras to render from. By default all of the scene's, or "orbit" if
    it has none. "orbit", "closeup" and "distant" are free cameras that every scene has.
    """
    geom_groups: Groups = ()
    """The geom groups to draw, from 0 to 5. By default, what the scene's own simulator shows."""
    site_groups: Groups = ()
    """The site groups to draw. By default an environment's own, and none of an `mjcf` scene's."""
    hide: Names = ()
    """Names or patterns of the bodies, geoms and sites to leave out, with all that they carry."""
    fisheye_share: Share = 0.15
    """The share of the pairs that are seen through a fisheye lens, both views alike."""
    mesh_tolerance: NonNegative = 0.0015
    """About how far a decimated mesh may stray from its file, in meters. 0 keeps every triangle."""

    draws: Annotated[Count, Field(le=16)] = 1
    """The number of randomized views of each state, up to 16."""
    fixed: Names = ()
    """Appearance factors that stay as in the clean view: any of lights, materials, table,
    background, sensor and clutter.
    """
    protect: Names = ()
    """Names or patterns of the geoms, bodies and kinds of object that keep their color."""
    repaint_objects: bool = False
    """Whether randomized views repaint the objects, as they do the robot. An encoder that trains on
    those learns to ignore an object's color."""
    own_colors: Share = 0.0
    """The share of the train split's randomized views in which the robot keeps its own colors. So
    do the objects, even with `repaint_objects`."""
    textures: DirName | None = None
    """A folder of photographs of surfaces, to use as textures."""
    backgrounds: DirName | None = None
    """A folder of photographs or panoramas of places, to use as backgrounds."""
    photo_share: Share = 0.5
    """The share of pictures that come from the `textures` and `backgrounds` folders, if given."""
    calibration: FileName | None = None
    """A file from `invar calibrate camera`: the real camera's grade, noise and background."""

    holdout_share: Annotated[Positive, Field(le=1 / 3)] = 0.07
    """The share of the pairs that go to the val split. The test split gets as many."""
    holdout_limit: Count = 2000
    """The most pairs that the val split gets, and likewise the test split."""
    pairs_per_episode: Annotated[Count, Field(le=1000)] = 8
    """The pairs taken from each episode. A small split takes fewer, to have at least 32 episodes.
    """
    pairs_per_shard: Annotated[Count, Field(le=10_000)] = 1000
    """The pairs in each shard. A shard is the unit of work, so keep more shards than workers. A
    corpus has at most 100,000."""
    jpeg_quality: Annotated[Count, Field(le=100)] = 92
    """The JPEG quality of the stored views, up to 100."""

    workers: Annotated[Count, Field(le=512)] | None = None
    """The number of render processes. By default, one for each core."""
    worker_timeout: Positive = 300
    """Seconds without a pair after which a worker is replaced."""
    jobs: Annotated[Count, Field(le=100_000)] = 1
    """The number of independent commands that share the shards of one corpus."""
    job: NonNegativeInt = 0
    """Which of the `jobs` commands this one is, counting from 0."""

    @property
    def frame_sizes(self) -> list[tuple[int, int]]:
        """Each (height, width) that a pair may have."""
        heights = self.heights or (self.height,)
        return [(height, round(height * self.width / self.height)) for height in heights]

    def __post_init__(self) -> None:
        for height, width in self.frame_sizes:
            if not 16 <= width <= 2048:
                raise ValueError(
                    f"--heights {height} gives a width of {width}, which is not from 16 to 2048"
                )
        if self.pairs > MAX_SHARDS * self.pairs_per_shard:
            raise ValueError(
                f"--pairs is limited to {MAX_SHARDS:,} shards' worth. For {self.pairs:,} pairs, "
                f"set --pairs-per-shard to {-(-self.pairs // MAX_SHARDS)} or more"
            )
        has_simulator = bool(self.demos or self.env)
        if has_simulator and (self.states or self.meshes or self.twin):
            raise ValueError("--demos and --env take no --states, --meshes or --twin")
        if self.env and self.mjcf:
            raise ValueError("--env and --mjcf each name a scene. Give one of them")
        if self.state_columns and not self.demos:
            raise ValueError("--state-columns needs --demos")
        has_own_scene = has_simulator or self.mjcf or self.twin
        if (self.geom_groups or self.site_groups or self.hide) and not has_own_scene:
            raise ValueError("--geom-groups, --site-groups and --hide need --mjcf or --demos")
        if self.varied_scenes and has_own_scene:
            raise ValueError("--varied-scenes is for the built-in robots, not for your own scene")
        if self.heights and self.twin:
            raise ValueError("--twin takes one --height, and no --heights")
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
