"""A folder of real pictures, as anchor frames or as backdrops."""

import hashlib
import io
import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from invar._utils import images
from invar._utils.cache import Cache
from invar._utils.files import list_files, sha256
from invar.data.overlap import HASH_DIGITS, combined_hash
from invar.data.real.twin import is_twin
from invar.data.shards import CorruptDataError, Sample
from invar.errors import InvarError
from invar.pretrain.loader.parts import SourcePart
from invar.version import __version__

MAX_REAL_FRAMES = 1_000_000
READ_THREADS = 8
READ_CHUNK = 4096  # A thread pool holds a future for each file that it is given.


@dataclass(frozen=True)
class RealFrame(Sample):
    """A real picture, which serves as both views of a pair."""

    picture: Image.Image

    def clean(self) -> Image.Image:
        return self.picture

    def randomized(self, view: int = 0) -> Image.Image:
        return self.picture


class PictureInfo(NamedTuple):
    """What reading a picture's file found."""

    file_hash: str
    is_depth_map: bool


@dataclass(frozen=True, kw_only=True)
class RealFrames(SourcePart):
    """A folder of real pictures. Its `sha256` covers their names and sizes, and no content."""

    names: list[str]
    file_hashes: list[str]
    side: int
    notes: list[str]
    """For the user, on the files that were left out."""

    @classmethod
    def open(cls, location: str, side: int, setting: str) -> "RealFrames":
        folder = Path(location).expanduser()
        if not folder.is_dir():
            raise InvarError(f"'{setting}' is {folder}, which is not a folder. Check the path.")
        if any(map(is_twin, (folder.resolve(), *folder.resolve().parents))):
            raise InvarError(
                f"'{setting}' is in a twin, whose frames could then not be scored fairly. To train "
                "on some of its episodes, make real pairs with `invar render --twin`."
            )
        files = list_files(folder, ("",), MAX_REAL_FRAMES)
        pictures = [name for name in files if name.lower().endswith(images.SUFFIXES)]
        infos = _inspect_all(folder, pictures)
        hashes = {name: info.file_hash for name, info in infos.items() if not info.is_depth_map}
        notes = _left_out(folder, files, infos)
        if not hashes:
            raise InvarError(
                f"{folder} holds no pictures ({', '.join(images.SUFFIXES)}) to train on. "
                f"{''.join(f'{note} ' for note in notes)}Turn a video into some with: "
                "ffmpeg -i VIDEO -vf fps=2 FOLDER/%05d.jpg"
            )
        listing = "".join(f"{name} {(folder / name).stat().st_size}\n" for name in pictures)
        return cls(
            location=str(folder),
            count=len(hashes),
            sha256=hashlib.sha256(os.fsencode(listing)).hexdigest(),
            names=list(hashes),
            file_hashes=list(hashes.values()),
            side=side,
            notes=notes,
        )

    @property
    def content_hash(self) -> str:
        return combined_hash(self.file_hashes)

    def read(self, index: int) -> Sample:
        name = self.names[index]
        path = Path(self.location, name)
        content = path.read_bytes()
        if not hashlib.sha256(content).hexdigest().startswith(self.file_hashes[index]):
            raise CorruptDataError(f"{name} has changed since the run opened it")
        try:
            return RealFrame(name, {}, images.read_image(path, self.side, io.BytesIO(content)))
        except InvarError:
            raise CorruptDataError(f"{name} is damaged") from None


def _inspect_all(folder: Path, names: list[str]) -> dict[str, PictureInfo]:
    """Read every picture, unless none has been written to since the last time."""
    paths = [folder / name for name in names]
    key = hashlib.sha256(os.fsencode(f"{__version__} {folder.resolve()}"))
    for name, status in zip(names, map(Path.stat, paths), strict=True):
        # A copy can keep a file's size and mtime, but not its ctime.
        key.update(
            os.fsencode(f"{name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
        )
    cache = Cache("pictures")
    if stored := cache.read(key.digest()):
        infos = [PictureInfo(*info) for info in json.loads(stored)]
    else:
        infos = []
        with ThreadPoolExecutor(READ_THREADS) as pool:
            for start in range(0, len(paths), READ_CHUNK):
                infos += pool.map(_inspect, paths[start : start + READ_CHUNK])
        cache.write(key.digest(), json.dumps(infos).encode())
    return dict(zip(names, infos, strict=True))


def _inspect(path: Path) -> PictureInfo:
    is_depth_map = False
    with suppress(InvarError):  # A damaged picture is reported and counted when it is read.
        is_depth_map = images.is_depth_map(path)
    return PictureInfo(sha256(path)[:HASH_DIGITS], is_depth_map)


def _left_out(folder: Path, files: list[str], infos: dict[str, PictureInfo]) -> list[str]:
    notes = []
    if depth_maps := [name for name, info in infos.items() if info.is_depth_map]:
        notes.append(f"{folder}: left out {len(depth_maps)} depth map(s), such as {depth_maps[0]}.")
    if others := Counter(Path(name).suffix or name for name in files if name not in infos):
        kinds = ", ".join(f"{count} {kind}" for kind, count in others.most_common(8))
        notes.append(
            f"{folder}: left out {others.total()} file(s) that are not pictures in a format that "
            f"is read: {kinds}."
        )
    return notes
