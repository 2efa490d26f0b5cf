"""The values that pass between the main process and the simulation workers."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from invar._utils.images import SUFFIXES
from invar.data.real.demonstrations import Demonstrations
from invar.policy.config import RuntimeConfig
from invar.policy.records import FrameSize, RobotTask
from invar.sim.asset_folder import AssetFolder
from invar.sim.envs.spec import EnvSpec

StateArrays = dict[str, np.ndarray]  # The fields of a `SceneState`, each with a row for each step.


class SeedStream(IntEnum):
    """Separate RNG streams, so that no policy is selected or scored on an episode that it saw."""

    DEMONSTRATION = 0
    VALIDATION = 1
    ROLLOUT = 2


def episode_seed(stream: SeedStream, *numbers: int) -> int:
    return int(np.random.default_rng([stream, len(numbers), *numbers]).integers(2**53))


@dataclass(frozen=True)
class EpisodeSpec:
    """Everything that determines an episode: its environment, its start and what is observed."""

    robot: str
    task: str
    seed: int
    env: EnvSpec | None = None  # the user's, in place of the robot and the task
    proprioception: tuple[str, ...] = ()  # by default, the environment's usual keys
    max_steps: int | None = None

    @classmethod
    def of(cls, robot_task: RobotTask, seed: int, env: EnvSpec | None = None) -> Self:
        return cls(robot_task["robot"], robot_task["task"], seed, env)


@dataclass(frozen=True)
class ReplaySource:
    """A user's demonstrations, and the model in which their states are to be rendered."""

    path: Path
    version: str  # A worker keeps its source open for as long as this stays the same.
    has_model: bool
    env: EnvSpec | None
    mjcf: Path | None
    state_columns: tuple[str, ...]

    @classmethod
    def of(
        cls, demos: Demonstrations, env: str | None, mjcf: str | None, columns: tuple[str, ...]
    ) -> Self:
        scene = Path(mjcf).expanduser() if mjcf else None
        stamps = [(file.stat().st_size, file.stat().st_ctime_ns) for file in demos.files()]
        is_stored = len(demos) > 0 and bool(demos.model_xml(0) or demos.env_args)
        has_model = bool(env or mjcf) or is_stored
        spec = EnvSpec(env) if env else None
        return cls(demos.path, str(hash(tuple(stamps))), has_model, spec, scene, columns)


@dataclass(frozen=True)
class PhotoFolders:
    """The user's folders of photographs, for randomized textures and backgrounds."""

    textures: str | None = None
    backgrounds: str | None = None

    @classmethod
    def of(cls, config: RuntimeConfig) -> Self:
        return cls(config.textures, config.backgrounds)

    def open(self) -> dict[str, AssetFolder]:
        return {use: AssetFolder(path, SUFFIXES, use) for use, path in vars(self).items() if path}

    def hashes(self) -> dict[str, str]:
        return {use: folder.hash for use, folder in self.open().items()}


NO_PHOTOS = PhotoFolders()


class CameraRig(NamedTuple):
    """The cameras to render, and the size of each one's frames."""

    cameras: tuple[str, ...]
    sizes: tuple[FrameSize, ...]


class ShiftConfig(NamedTuple):
    """An appearance shift: `factors` are sampled from the families of `split`, the rest clean."""

    factors: tuple[str, ...] = ()
    split: str = "train"
    photos: PhotoFolders = NO_PHOTOS


class Demo(NamedTuple):
    """One demonstration. The first fields are named as the arrays in its file are."""

    states: np.ndarray  # (T, nq): the whole scene's qpos
    proprioception: np.ndarray  # (T, P)
    actions: np.ndarray  # (T, A)
    placed: np.ndarray  # (nq,): the scene's qpos0, to check that the seed still builds this scene
    rest_of_state: StateArrays | None = None  # what else moves in a user's environment, as mocap


class PolicyObservation(NamedTuple):
    """What a policy is given in one step of a rollout."""

    frames: list[np.ndarray]  # (H, W, 3) uint8, for each camera
    proprioception: np.ndarray  # (P,)


class EpisodeResult(NamedTuple):
    """The outcome of a closed-loop episode, and the states that it passed through."""

    success: bool
    coverage: float | None  # Push-T only: the best coverage of the goal
    states: np.ndarray  # (steps + 1, nq)
    rest_of_state: StateArrays | None = None
