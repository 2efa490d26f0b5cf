"""The JSON records that describe demonstrations, a policy and a rollout."""

from typing import Any, Literal, NotRequired, TypedDict

# A line of metrics.jsonl: "epoch" and "loss". A checkpoint's line also has "val/loss" and, if it
# was rolled out, "val/success" and for Push-T "val/coverage".
EpochMetrics = dict[str, float]
FrameSize = tuple[int, int]  # height, width
Fit = Literal["crop", "stretch"]  # how a frame is brought to other proportions


class RobotTask(TypedDict):
    """The names of a simulated environment. A user's has no robot, and its name selects nothing."""

    robot: str
    task: str


class EnvInfo(RobotTask):
    """A simulated environment's control rate and cameras."""

    hz: float
    cameras: list[str]
    default_cameras: list[str]
    proprioception: NotRequired[list[str]]  # the keys of the observation, in a user's environment


class DemoEntry(TypedDict):
    """One recorded episode: the seed of its initial state, its length and its file's hash."""

    seed: int
    steps: int
    sha256: str


class DemosMetadata(TypedDict):
    """The content of demos.json."""

    config: dict[str, Any]
    world: EnvInfo
    episodes: list[DemoEntry]
    attempts: int
    finished: bool


class EncoderReference(TypedDict):
    """The encoder that a policy was trained on: its name, and the hash of its weights."""

    name: str
    weights: str


class ChosenCheckpoint(TypedDict):
    """The checkpoint that became head.safetensors: its epoch, and the hash of that file."""

    epoch: int
    weights: str


class TrainingSummary(TypedDict, total=False):
    """The part of policy.json that is written when training ends."""

    checkpoints: list[EpochMetrics]
    chosen: ChosenCheckpoint
    epochs_to_90: float | None  # to reach 90% of the best validation score


class PolicyMetadata(TrainingSummary):
    """The content of policy.json."""

    encoder: EncoderReference | None  # None for a blind policy
    cameras: list[str]
    frame_size: list[int]  # the first camera's height and width
    frame_sizes: NotRequired[list[list[int]]]  # each camera's, since format 2
    fit: NotRequired[Fit | None]  # None refuses frames of other proportions
    proprioception: NotRequired[list[str]]  # the names of its parts. Empty for a built-in task's.
    longest_episode: NotRequired[int]  # steps
    execute: int
    hz: float
    world: RobotTask | None  # None for a recorded dataset, which has no simulator
    head: dict[str, Any]  # the fields of PolicyHeadConfig
    episodes: int
    frames: int
    inputs: dict[str, Any]


class EpisodeScore(TypedDict):
    """The outcome of one closed-loop episode."""

    success: bool
    steps: int
    coverage: NotRequired[float]  # Push-T only


class RolloutScores(TypedDict, total=False):
    """The means over a set of episodes, and the 95% interval of each."""

    success: float
    coverage: float | None  # Push-T only
    intervals: dict[str, tuple[float, float] | None]


class RolloutResult(RobotTask, RolloutScores):
    """The content of a rollout's result.json."""

    inputs: dict[str, Any]
    episodes: list[EpisodeScore]
    unfinished: bool
