"""The `demos:`, `policy:` and `rollout:` sections of a recipe."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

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
    settings,
)
from invar.errors import suggest
from invar.sim.envs.conditions import CONDITIONS

# The condition "objects" replaces a task with its variant that has unseen objects.
UNSEEN_OBJECTS = {"grasp": "grasp_unseen"}

WorkerCount = Annotated[Count, Field(le=512)] | None
EpisodeCount = Annotated[Count, Field(le=100_000)]


@settings
class DemosConfig:
    """The settings of `invar policy demos`, which records a scripted expert's demonstrations."""

    MAY_CHANGE: ClassVar = ("workers", "human", "env")

    task: Text
    """The task to demonstrate, such as lift, grasp, bottles or pusht. Any but play will do."""
    env: Text | None = None
    """Your environment, as MODULE:FACTORY, whose `expert` to record in place of the task's."""
    robot: Text | None = None
    """The robot. By default, it is the first that can do the task."""
    episodes: Annotated[EpisodeCount, Field(ge=2)] = 200
    """The number of successful episodes to record. Failed attempts are discarded."""
    seed: NonNegativeInt = 0
    """The seed of every episode's initial state and action noise."""
    noise: Annotated[NonNegative, Field(le=2)] = 0.3
    """Noise on the executed actions, as a share of each step's length. The expert's own action is
    what is recorded, so the data shows how to recover."""
    human: FileName | None = None
    """For Push-T, a .npz of human demonstrations to use in place of the expert's. It holds `state`,
    `action` and `episode_ends`."""
    workers: WorkerCount = None
    """The number of processes that simulate. By default, there is one for each core."""


@settings
class RuntimeConfig:
    """The fields that policy training, rollouts and the benchmark share."""

    MAY_CHANGE: ClassVar[tuple[str, ...]] = ("workers", "device", "textures", "backgrounds", "env")

    env: Text | None = None
    """Your environment, as MODULE:FACTORY or a Gymnasium id. A robomimic file names its own."""
    textures: DirName | None = None
    """A folder of photographs to use as surface textures in randomized appearances."""
    backgrounds: DirName | None = None
    """A folder of photographs to use as backgrounds in randomized appearances."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """The encoder's precision. auto is bf16 where the processor or GPU has instructions for it."""
    device: Text | None = None
    """The torch device, such as cpu or cuda:1. By default, it is a GPU if there is one."""
    workers: WorkerCount = None
    """The number of processes that simulate and render. By default, there is one for each core."""


@settings
class PolicyConfig(RuntimeConfig):
    """The settings of `invar policy train`: behavior cloning on a frozen encoder's features."""

    MAY_CHANGE: ClassVar = (*RuntimeConfig.MAY_CHANGE, "mjcf")

    cameras: Names | None = None
    """The cameras that the policy sees, such as fixed,wrist. By default, these are all of a
    dataset's, an environment's usual ones, or `fixed` and the robot's own. `[]` trains a blind
    policy."""
    size: Pixels = 224
    """Each camera's frames are resized until their shorter side has about this many pixels."""
    proprioception: Text = "observation.state"
    """The columns that hold the robot's own state, with commas between them. The default also
    stands for ACT's qpos, and for robomimic's end-effector pose and gripper joints."""
    action: Text | None = None
    """The column that holds the actions. By default `action`, or `actions` in a robomimic file."""
    hz: Positive | None = None
    """The control rate, in place of the one that the data or its environment states."""
    frames: Literal["rendered", "stored"] | None = None
    """Whether to render the data's states again or to use its stored frames. By default they are
    rendered wherever there are states and a model."""
    mjcf: FileName | None = None
    """The scene in which to render the data's states, if it has no model and there is no `env`."""
    state_columns: Names | None = None
    """The columns that together hold the simulator's state. By default, the one that fits."""
    stride: Annotated[Count, Field(le=100)] = 1
    """Train on every nth frame."""
    draws: Annotated[NonNegativeInt, Field(le=32)] = 0
    """For domain randomization, the number of randomized views of each frame beside the clean one.
    An epoch uses one view of each frame."""

    chunk: Annotated[Count, Field(le=200)] = 16
    """The length of the action chunk that is predicted from one observation."""
    execute: Count = 8
    """How many actions of each chunk are executed before the next observation."""
    width: Annotated[Count, Field(le=1024)] = 128
    """The width of the head's cross-attention."""
    queries: Annotated[Count, Field(le=64)] = 8
    """The number of cross-attention queries over each camera's patches."""
    modes: Annotated[Count, Field(le=32)] = 1
    """The number of winner-takes-all action chunks that the head chooses among. Raise it for
    demonstrations that do one thing in several ways."""

    epochs: Annotated[Count, Field(ge=5, le=100_000)] = 100
    """The number of passes over the training frames."""
    batch_size: Annotated[Count, Field(le=65_536)] = 64
    """The number of frames in an optimizer step."""
    lr: Annotated[Positive, Field(le=1)] = 1e-3
    """AdamW's learning rate, which is constant after a warm-up."""
    weight_decay: NonNegative = 0.05
    """AdamW's weight decay."""
    dropout: Annotated[Share, Field(lt=1)] = 0.1
    """The dropout rate in the head."""
    disturbance: Annotated[NonNegative, Field(le=4)] = 0.5
    """The strength, from 0 to 4, of the noise that augments the encoder's features in training.
    It is lowered by up to half where little of the scene ever changes."""
    seed: NonNegativeInt = 0
    """The seed of the head's initial weights, the order of the frames and the noise."""
    validation_episodes: Annotated[NonNegativeInt, Field(le=10_000)] = 20
    """The number of clean closed-loop episodes that score each checkpoint. With 0, the held-out
    loss chooses the checkpoint."""

    def __post_init__(self) -> None:
        if self.execute > self.chunk:
            raise ValueError(f"execute cannot be more than chunk ({self.chunk})")
        if self.cameras and len(set(self.cameras)) < len(self.cameras):
            raise ValueError("cameras names the same camera twice")


@settings
class RolloutConfig(RuntimeConfig):
    """The settings of `invar policy rollout`, which evaluates a policy in closed loop."""

    condition: Text = "clean"
    """The shift to evaluate under: clean, lighting, surfaces, clutter, all or objects."""
    episodes: EpisodeCount = 50
    """The number of episodes to run."""
    seed: NonNegativeInt = 0
    """The seed of the initial states and appearances. Every policy meets the same episodes."""
    split: Literal["train", "val", "test"] = "test"
    """The split whose appearance families and initial states are sampled. Tune on val."""
    max_steps: Count | None = None
    """The most steps of an episode, within the environment's own limit. In your environment, the
    default is twice the longest demonstration."""
    videos: Annotated[NonNegativeInt, Field(le=100)] = 2
    """The number of episodes to save as videos, counted from the first."""

    def __post_init__(self) -> None:
        if self.condition not in CONDITIONS:
            hint = suggest(self.condition, CONDITIONS).rstrip(".")
            raise ValueError(f"there is no condition '{self.condition}'. {hint}")
