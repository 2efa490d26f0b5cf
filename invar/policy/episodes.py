"""The values that pass between the main process and the simulation workers."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from invar._utils.images import SUFFIXES
from invar.policy.config import RuntimeConfig
from invar.policy.records import RobotTask
from invar.sim.asset_folder import AssetFolder


class SeedStream(IntEnum):
    """Separate RNG streams, so that no policy is selected or scored on an episode that it saw."""

    DEMONSTRATION = 0
    VALIDATION = 1
    ROLLOUT = 2


def episode_seed(stream: SeedStream, *numbers: int) -> int:
    return int(np.random.default_rng([stream, len(numbers), *numbers]).integers(2**53))


@dataclass(frozen=True)
class EpisodeSpec:
    """Everything that determines an episode's initial state."""

    robot: str
    task: str
    seed: int

    @classmethod
    def of(cls, robot_task: RobotTask, seed: int) -> Self:
        return cls(robot_task["robot"], robot_task["task"], seed)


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
    """The cameras to render, and the (height, width) of their frames."""

    cameras: tuple[str, ...]
    size: tuple[int, int]


class ShiftConfig(NamedTuple):
    """An appearance shift: `factors` are sampled from the families of `split`, the rest clean."""

    factors: tuple[str, ...] = ()
    split: str = "train"
    photos: PhotoFolders = NO_PHOTOS


class Demo(NamedTuple):
    """One demonstration. The fields are named as the arrays in its file are."""

    states: np.ndarray  # (T, nq): the whole scene's qpos, which is enough to render it
    proprioception: np.ndarray  # (T, P)
    actions: np.ndarray  # (T, A)
    placed: np.ndarray  # (nq,): the scene's qpos0, to check that the seed still builds this scene


class PolicyObservation(NamedTuple):
    """What a policy is given in one step of a rollout."""

    frames: np.ndarray  # (cameras, H, W, 3) uint8
    proprioception: np.ndarray  # (P,)


class EpisodeResult(NamedTuple):
    """The outcome of a closed-loop episode, and the states that it passed through."""

    success: bool
    coverage: float | None  # Push-T only: the best coverage of the goal
    states: np.ndarray  # (steps + 1, nq)
