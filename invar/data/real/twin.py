"""A twin: real frames, the state that each shows, and a scene whose cameras stand as theirs did."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from PIL import Image

from invar._utils import images
from invar._utils.files import Format, list_files, natural_order, sha256
from invar.data.real import tables
from invar.data.real.sampling import evenly_spaced
from invar.errors import InvarError, suggest

SCENE = "scene.xml"
FRAMES = "frames"
QPOS = "qpos.npy"
EPISODES = "episodes.npy"
METADATA = "twin.json"
MAX_FRAMES = 100_000  # for each camera
STRETCHES = 6  # A lone episode is cut into this many, to be held out and resampled.
LAYOUT = f"A twin holds {SCENE}, {QPOS}, {EPISODES} and {FRAMES}/CAMERA/NNNN.jpg."


class TwinMetadata(TypedDict, total=False):
    """The content of twin.json. `invar.eval.sysid.pose.records` describes its fields."""

    invar_version: str
    inputs: dict[str, Any]
    cameras: dict[str, dict[str, Any]]
    warnings: list[str]


FORMAT = Format[TwinMetadata]("twin", 1)


@dataclass(frozen=True)
class Twin:
    """Real frames with their states and a matching scene. Opening one needs no MuJoCo."""

    folder: Path
    qpos: np.ndarray  # (rows, nq)
    episodes: np.ndarray  # (rows,) each row's episode, as text
    frames: dict[str, dict[int, Path]]  # by camera, and then by row
    metadata: TwinMetadata  # empty unless invar wrote the twin

    @classmethod
    def open(cls, folder: Path) -> "Twin":
        if not folder.is_dir():
            raise InvarError(f"{folder} is not a folder. Make a twin with `invar calibrate pose`.")
        for name in (SCENE, QPOS, EPISODES, FRAMES):
            if not (folder / name).exists():
                raise InvarError(f"{folder} has no {name}. {LAYOUT}")
        metadata = FORMAT.read(folder / METADATA) if (folder / METADATA).exists() else {}
        qpos = _read_array(folder / QPOS)
        if qpos.ndim != 2 or qpos.dtype.kind not in "fiu" or not np.isfinite(qpos).all():
            raise InvarError(f"{folder / QPOS} should hold finite numbers, a row for each frame.")
        episodes = _read_array(folder / EPISODES)
        if episodes.shape != (len(qpos),):
            raise InvarError(
                f"{folder / EPISODES} has the shape {episodes.shape}, but {QPOS} has {len(qpos)} "
                "rows. Save one episode number for each row."
            )
        if len(np.unique(episodes)) == 1:
            episodes = np.arange(len(qpos)) * STRETCHES // len(qpos)
        frames = _list_frames(folder / FRAMES, len(qpos))
        return cls(folder, qpos.astype(np.float64), episodes.astype(str), frames, metadata)

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def scene(self) -> Path:
        return self.folder / SCENE

    @property
    def cameras(self) -> list[str]:
        return list(self.frames)

    @property
    def episode_names(self) -> list[str]:
        """The episodes, in the order in which they were recorded."""
        return list(dict.fromkeys(self.episodes.tolist()))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the recording: its frames, states and episodes, wherever the folder is."""
        digest = hashlib.sha256(self.qpos.tobytes() + " ".join(self.episodes).encode())
        for (camera, row), frame_hash in self.frame_hashes.items():
            digest.update(f"{camera} {row} {frame_hash}".encode(errors="replace"))
        return digest.hexdigest()[:16]

    @cached_property
    def frame_hashes(self) -> dict[tuple[str, int], str]:
        """The hash of each frame's file, by camera and row."""
        return {
            (camera, row): sha256(path)[:16]
            for camera, paths in self.frames.items()
            for row, path in paths.items()
        }

    def episodes_with_hashes(self, hashes: Collection[str]) -> list[str]:
        """The episodes whose states, or any of whose frames, have one of these hashes.

        Frame hashes survive trimming or refitting a twin, and state hashes survive re-encoding it.
        """
        rows = [row for (_, row), digest in self.frame_hashes.items() if digest in hashes]
        by_frame = set(self.episodes[rows].tolist())
        return [
            name
            for name in self.episode_names
            if name in by_frame or self.episode_hash(name) in hashes
        ]

    def episode_hash(self, name: str) -> str:
        """A hash of one episode's states."""
        if not (self.episodes == name).any():
            choices = suggest(name, self.episode_names)
            raise InvarError(f"{self.folder} has no episode '{name}'. {choices}")
        return hashlib.sha256(self.qpos[self.episodes == name].tobytes()).hexdigest()[:16]

    def first_half_episodes(self) -> list[str]:
        """The episodes that hold about the first half of the frames. At least one is left over."""
        rows = sorted(row for paths in self.frames.values() for row in paths)
        counts = Counter(self.episodes[rows].tolist())
        totals = np.cumsum(list(counts.values()))[:-1]
        if not len(totals):
            raise InvarError(f"{self.folder} has frames of one episode alone. Record another.")
        return list(counts)[: 1 + np.abs(totals - len(rows) / 2).argmin()]

    def rows(self, camera: str, episodes: Sequence[str], limit: int) -> list[int]:
        """At most `limit` rows of these episodes that `camera` has a frame for, evenly spaced."""
        selected = set(episodes)
        rows = [row for row in self.frames[camera] if self.episodes[row] in selected]
        return [int(row) for row in evenly_spaced(np.array(rows), limit)]

    def frame_size(self, camera: str) -> tuple[int, int]:
        """The (height, width) of this camera's first frame."""
        first = next(iter(self.frames[camera].values()))
        width, height = images.read_image(first, images.MAX_PIXELS).size
        return height, width

    def read(self, camera: str, rows: Sequence[int], size: tuple[int, int]) -> np.ndarray:
        """(N, height, width, 3) uint8: these rows' frames, resized whole to `size`."""
        height, width = self.frame_size(camera)
        frames = np.empty((len(rows), *size, 3), np.uint8)
        for index, row in enumerate(rows):
            path = self.frames[camera][row]
            picture = images.read_image(path, max(size))
            if abs(picture.width / picture.height * height / width - 1) > 0.01:
                raise InvarError(
                    f"{path} has other proportions than that camera's first frame, which is "
                    f"{width}x{height}. A camera's frames must all be cropped alike."
                )
            frames[index] = np.asarray(picture.resize(size[::-1], Image.Resampling.BICUBIC))
        return frames


def is_twin(folder: Path) -> bool:
    return all((folder / name).exists() for name in (SCENE, QPOS, EPISODES, FRAMES))


def _read_array(path: Path) -> np.ndarray:
    array = tables.read_numpy(path)
    if not isinstance(array, np.ndarray):
        raise InvarError(f"{path} is an archive of arrays. Save one array, with numpy.save.")
    return array


def _list_frames(folder: Path, rows: int) -> dict[str, dict[int, Path]]:
    """Each camera's frames by row. Names give the rows, so a missing file shifts no other."""
    frames: dict[str, dict[int, Path]] = {}
    names = list_files(folder, images.SUFFIXES, 16 * MAX_FRAMES)
    for name in sorted(names, key=natural_order):
        path = folder / name
        camera = name.rpartition("/")[0]
        if not camera or not path.stem.isdecimal():
            raise InvarError(f"{path} is not named by its camera and row. {LAYOUT}")
        row = int(path.stem)
        if row >= rows:
            raise InvarError(
                f"{path} has no state: {QPOS} has {rows} rows, and frames count from 0."
            )
        if row in frames.setdefault(camera, {}):
            raise InvarError(f"{path} and {frames[camera][row]} are the same frame. Remove one.")
        frames[camera][row] = path
    if not frames:
        raise InvarError(f"{folder} holds no pictures. {LAYOUT}")
    return frames
