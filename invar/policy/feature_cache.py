"""The patch features of every training frame, encoded once and cached on disk as fp16.

An entry is its rows, one for each frame, and then their SHA-256. Rows are read from the file and
not mapped, so that a process's memory does not grow with the dataset.
"""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from invar._utils.cache import Cache
from invar._utils.files import read_json, write_json
from invar._utils.progress import track
from invar.errors import InvarError
from invar.policy.data import PolicyDataset
from invar.policy.episodes import PhotoFolders
from invar.policy.feature_extractor import FeatureExtractor
from invar.policy.records import FrameSize

VERSION = 3  # Raise this when the same states and weights would give other features.
EPISODES_PER_WORKER = 2  # between two saves
FEATURE_BYTES = 2
HASH_BYTES = 32
BLOCK_BYTES = 2**22


class _View(NamedTuple):
    """Where one view is: each row of a file holds a frame's views, and this is one of them."""

    file: FileIO
    index_in_row: int
    views_in_row: int


@dataclass(frozen=True)
class CachedFeatures:
    """Patch features on disk, by frame and view. View 0 is clean, and the others are randomized."""

    views: list[_View]
    shape: tuple[int, ...]  # of one view of one frame: (cameras, h, w, dim)

    def take(self, frames: np.ndarray, views: np.ndarray | int) -> np.ndarray:
        batch = np.empty((len(frames), *self.shape), np.float16)
        for features, (frame, number) in zip(batch, np.broadcast(frames, views), strict=True):
            file, index, count = self.views[number]
            file.seek((int(frame) * count + index) * features.nbytes)
            file.readinto(features.data)
        return batch


def cached_features(
    data: PolicyDataset,
    extractor: FeatureExtractor,
    sizes: Sequence[FrameSize],
    random_views: int,
    photos: PhotoFolders,
    worker_count: int,
    open_files: ExitStack,
) -> CachedFeatures:
    """Open the dataset's features, and first encode whichever are not yet in the cache.

    The files stay open until `open_files` is closed, so that evicting them does no harm.
    """
    steps = hashlib.sha256(b"".join(e.steps.tobytes() for e in data.episodes)).hexdigest()
    key = [
        VERSION,
        data.fingerprint,
        steps,
        data.cameras,
        sizes,
        extractor.weights_hash,
        extractor.bf16,
    ]
    views = []
    # Clean and randomized views are separate entries, so that policies share the clean one.
    for count in dict.fromkeys([0, random_views]):
        entry = _CacheEntry(data, extractor, sizes, count, EPISODES_PER_WORKER * worker_count)
        path = entry.path(json.dumps([*key, count, photos.hashes() if count else {}]))
        file = open_files.enter_context(FileIO(path))
        views += [_View(file, index, entry.view_count) for index in range(entry.view_count)]
    return CachedFeatures(views, extractor.output_shape(sizes))


@dataclass(frozen=True)
class _CacheEntry:
    """The features of a dataset's clean view if `random_views` is 0, or else of those views."""

    data: PolicyDataset
    extractor: FeatureExtractor
    sizes: Sequence[FrameSize]
    random_views: int
    episodes_per_save: int

    @property
    def view_count(self) -> int:
        return max(self.random_views, 1)

    @property
    def row_bytes(self) -> int:
        return FEATURE_BYTES * self.view_count * math.prod(self.extractor.output_shape(self.sizes))

    def path(self, key: str) -> Path:
        cache = Cache("policies")
        path = cache.path(key)
        if path.exists() and not self._is_intact(path):
            path.unlink(missing_ok=True)
        # Encoding can take hours, so it goes to a file that outlives an interruption.
        unfinished = cache.folder / "unfinished" / path.name
        return cache.file(key, lambda out: self._encode(unfinished, out))

    def _is_intact(self, path: Path) -> bool:
        with FileIO(path) as file:
            return self._hash_rows(file) == file.read(HASH_BYTES + 1)

    def _hash_rows(self, file: FileIO) -> bytes:
        """The rows' hash. The file is left at their end."""
        digest = hashlib.sha256()
        end = self.data.frame_count * self.row_bytes
        file.seek(0)
        for start in range(0, end, BLOCK_BYTES):
            digest.update(file.read(min(BLOCK_BYTES, end - start)))
        return digest.digest()

    def _encode(self, unfinished: Path, out: Path) -> None:
        unfinished.parent.mkdir(exist_ok=True)
        unfinished.touch()
        progress_file = unfinished.with_suffix(".json")
        episodes = self.data.episodes
        done = read_json(progress_file)["episodes"] if progress_file.exists() else 0
        row = sum(len(episode.steps) for episode in episodes[:done])
        if unfinished.stat().st_size < row * self.row_bytes:
            done = row = 0
        rows = self.data.frame_count
        _check_free_space(unfinished.parent, (rows - row) * self.row_bytes)
        os.truncate(unfinished, row * self.row_bytes)
        label = "Randomizing" if self.random_views else "Encoding"
        with unfinished.open("ab") as file, track(label, rows, row) as advance:
            for start in range(done, len(episodes), self.episodes_per_save):
                numbers = range(start, min(start + self.episodes_per_save, len(episodes)))
                for frames in self.data.frames(numbers, self.sizes, self.random_views):
                    patches = self.extractor(frames, self.sizes).half().cpu().numpy()
                    file.write(patches.tobytes())
                    advance(len(patches))
                file.flush()
                os.fsync(file.fileno())
                write_json(progress_file, {"episodes": numbers.stop})
            with FileIO(unfinished) as written:
                file.write(self._hash_rows(written))
        unfinished.replace(out)
        progress_file.unlink()


def _check_free_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InvarError(
            f"The features take {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            "Set INVAR_CACHE to a larger disk, lower --size or raise --stride."
        )
