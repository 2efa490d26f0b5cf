"""What the main process and the simulation workers say to each other."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from invar._utils.images import SUFFIXES
from invar.policy.config import RuntimeConfig
from invar.sim.asset_folder import AssetFolder

SPLITS = ("train", "val", "test")


class SeedStream(IntEnum):
    """Each has its own layouts, so no policy is chosen or scored on one that it was shown."""

    DEMONSTRATION = 0
    VALIDATION = 1
    ROLLOUT = 2


@dataclass(frozen=True)
class EpisodeSpec:
    """All that decides how an episode starts."""

    robot: str
    task: str
    seed: int


def layout_seed(purpose: SeedStream, *numbers: int) -> int:
    return int(np.random.default_rng([purpose, len(numbers), *numbers]).integers(2**53))


@dataclass(frozen=True)
class PhotoFolders:
    textures: str | None = None
    backgrounds: str | None = None

    @classmethod
    def of(cls, config: RuntimeConfig) -> "PhotoFolders":
        return cls(config.textures, config.backgrounds)

    def open(self) -> dict[str, AssetFolder]:
        return {use: AssetFolder(path, SUFFIXES, use) for use, path in vars(self).items() if path}

    def identity(self) -> dict[str, str]:
        return {use: library.hash for use, library in self.open().items()}


@dataclass(frozen=True)
class CameraRig:
    cameras: tuple[str, ...]
    size: tuple[int, int]


@dataclass(frozen=True)
class ShiftConfig:
    """These factors are drawn from the families of `split`, and the rest stay clean."""

    factors: tuple[str, ...] = ()
    split: str = "train"
    photos: PhotoFolders = PhotoFolders()


class Demo(NamedTuple):
    states: np.ndarray  # (T, nq): the whole scene, which is enough to draw it
    proprioception: np.ndarray  # (T, P)
    actions: np.ndarray  # (T, A)


class PolicyObservation(NamedTuple):
    frames: np.ndarray  # (cameras, H, W, 3) uint8
    proprioception: np.ndarray


class EpisodeResult(NamedTuple):
    success: bool
    coverage: float | None  # Push-T's best
    states: np.ndarray  # (steps + 1, nq)
