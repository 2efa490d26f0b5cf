"""A clip: the frames of one camera through one episode, wherever they are kept."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from invar._utils.images import read_image
from invar.data.real import video

DIGESTED_BYTES, DIGESTED_PICTURES = 2**16, 16
LARGEST_USED = 1024  # px. A larger JPEG is decoded at a fraction of its size.


@dataclass(frozen=True, eq=False)
class Clip(ABC):
    episode: str
    camera: str  # empty where the files do not name it
    count: int
    fps: float

    @abstractmethod
    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        """(H, W, 3) uint8, one at a time. `numbers` must not fall."""

    @abstractmethod
    def digest(self) -> str:
        """Names the content, wherever it is moved."""


@dataclass(frozen=True, eq=False)
class VideoClip(Clip):
    path: Path
    start: int = 0  # in a file that holds several episodes

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        return video.read_frames(self.path, (self.start + number for number in numbers))

    def digest(self) -> str:
        return quick_digest([self.path], self.start)


@dataclass(frozen=True, eq=False)
class PictureClip(Clip):
    paths: Sequence[Path]

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        return (np.asarray(read_image(self.paths[number], LARGEST_USED)) for number in numbers)

    def digest(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        spread = self.paths[:: -(-self.count // DIGESTED_PICTURES)]
        return quick_digest([*spread, self.paths[-1]], sum(p.stat().st_size for p in self.paths))


def quick_digest(paths: Sequence[Path], place: int = 0) -> str:
    """From each file's size and both of its ends, since a recording may be terabytes."""
    digest = hashlib.sha256(str(place).encode())
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            digest.update(str(size).encode() + file.read(DIGESTED_BYTES))
            file.seek(max(0, size - DIGESTED_BYTES))
            digest.update(file.read())
    return digest.hexdigest()[:16]
