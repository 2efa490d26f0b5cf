"""Clips, which give the same access to frames in videos and in picture files."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from invar._utils import images
from invar._utils.cache import Cache
from invar._utils.files import sha256
from invar._utils.images import StoredFormat, read_image
from invar.data.real import video

SAMPLED_PICTURES = 8
END_BYTES = 2**16
CACHED_HASH_BYTES = 2**24  # Smaller files are quicker to hash again.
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

    def earlier_digest(self) -> str:
        """The hash by which an earlier version's camera calibration names this clip."""
        return self.digest()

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
        return content_digest([self.path], self.start)

    def earlier_digest(self) -> str:
        return ends_digest([self.path], self.start)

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
        for number in numbers:
            picture = read_image(self.paths[number], MAX_DECODED_SIDE)
            pixels = np.asarray(picture)
            bits = picture.info.get("bits")
            yield pixels >> max(0, self._bits - bits) if bits else pixels

    @cached_property
    def _bits(self) -> int:
        """The bits that a clip of 16-bit files uses. A dark frame alone would suggest fewer."""
        sample = self.paths[:: -(-self.count // SAMPLED_PICTURES)]
        return max(read_image(path, MAX_DECODED_SIDE).info.get("bits", 8) for path in sample)

    def digest(self) -> str:
        return content_digest(self.paths)

    def earlier_digest(self) -> str:
        sample = [*self.paths[:: -(-self.count // 16)], self.paths[-1]]
        return ends_digest(sample, sum(path.stat().st_size for path in self.paths))

    @cached_property
    def stored(self) -> StoredFormat:
        return images.stored_format(self.paths[0])


def content_digest(paths: Iterable[Path], salt: int = 0) -> str:
    """Hash all of the files' bytes. A recording may be terabytes, so large hashes are cached."""
    files = tuple((path.absolute(), *_version(path)) for path in paths)
    return hashlib.sha256(f"{salt} {_hash_files(files)}".encode()).hexdigest()[:16]


def ends_digest(paths: Iterable[Path], salt: int) -> str:
    """Hash each file's size and both of its ends, as earlier versions did."""
    digest = hashlib.sha256(str(salt).encode())
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            digest.update(str(size).encode() + file.read(END_BYTES))
            file.seek(max(0, size - END_BYTES))
            digest.update(file.read())
    return digest.hexdigest()[:16]


def _version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=64)
def _hash_files(files: tuple[tuple[Path, int, int, int], ...]) -> str:
    cache = Cache("hashes") if sum(file[1] for file in files) > CACHED_HASH_BYTES else None
    if cache and (known := cache.read(repr(files))):
        return known.decode(errors="replace")
    digest = hashlib.sha256("".join(sha256(file[0]) for file in files).encode()).hexdigest()
    if cache:
        cache.write(repr(files), digest.encode())
    return digest
