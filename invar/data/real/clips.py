"""Clips, which give the same access to frames in videos and in picture files."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from invar._utils import images
from invar._utils.images import StoredFormat, read_image
from invar.data.real import video

DIGESTED_BYTES = 2**16
DIGESTED_PICTURES = 16
MAX_DECODED_SIDE = 1024  # px. A larger JPEG is decoded at a fraction of its size.


@dataclass(frozen=True, eq=False)
class Clip(ABC):
    """The frames of one camera through one episode."""

    episode: str
    camera: str  # empty where the files do not name it
    count: int
    fps: float

    @abstractmethod
    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield (H, W, 3) uint8 frames. `numbers` must be sorted."""

    @abstractmethod
    def digest(self) -> str:
        """A hash of the content, which stays the same when the files move."""

    @cached_property
    def stored(self) -> StoredFormat:
        """The frames' size and kind. Clips in files read it from a header."""
        height, width, _ = next(self.read([0])).shape
        return StoredFormat((width, height), False)


@dataclass(frozen=True, eq=False)
class VideoClip(Clip):
    """A clip in a video file."""

    path: Path
    start: int = 0  # the first frame's number, in a file that holds several episodes

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        return video.read_frames(self.path, (self.start + number for number in numbers))

    def digest(self) -> str:
        return sampled_digest([self.path], self.start)

    @cached_property
    def stored(self) -> StoredFormat:
        return video.stored_format(self.path)


@dataclass(frozen=True, eq=False)
class StackClip(VideoClip):
    """A clip whose frames are the pages of one TIFF file."""

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        with images.open_image(self.path) as file:
            for number in numbers:
                file.seek(number)
                yield np.array(images.to_rgb(file))

    @cached_property
    def stored(self) -> StoredFormat:
        return images.stored_format(self.path)


@dataclass(frozen=True, eq=False)
class PictureClip(Clip):
    """A clip with one picture file for each frame."""

    paths: Sequence[Path]

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        return (np.asarray(read_image(self.paths[number], MAX_DECODED_SIDE)) for number in numbers)

    def digest(self) -> str:
        return self._digest

    @cached_property
    def stored(self) -> StoredFormat:
        return images.stored_format(self.paths[0])

    @cached_property
    def _digest(self) -> str:
        sample = self.paths[:: -(-self.count // DIGESTED_PICTURES)]
        return sampled_digest([*sample, self.paths[-1]], sum(p.stat().st_size for p in self.paths))


def sampled_digest(paths: Sequence[Path], salt: int = 0) -> str:
    """Hash each file's size and both of its ends, since a recording may be terabytes."""
    digest = hashlib.sha256(str(salt).encode())
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            digest.update(str(size).encode() + file.read(DIGESTED_BYTES))
            file.seek(max(0, size - DIGESTED_BYTES))
            digest.update(file.read())
    return digest.hexdigest()[:16]
