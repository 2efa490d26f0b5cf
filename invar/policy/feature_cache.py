"""The patch features of every training frame, encoded once and cached on disk as fp16."""

import hashlib
import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from invar._utils.cache import Cache
from invar._utils.files import read_json, write_json
from invar._utils.progress import track
from invar.errors import InvarError
from invar.policy.data import PolicyDataset
from invar.policy.episodes import PhotoFolders
from invar.policy.feature_extractor import FeatureExtractor

VERSION = 1  # Raise this when the same states and weights would give other features.
EPISODES_PER_WORKER = 2  # between two saves


@dataclass(frozen=True)
class CachedFeatures:
    """Memory-mapped patch features, by view. View 0 is clean, and the others are randomized."""

    views: list[np.ndarray]  # each (frames, cameras, h, w, dim)

    def take(self, frames: np.ndarray, views: np.ndarray | int) -> np.ndarray:
        return np.stack([self.views[view][frame] for frame, view in np.broadcast(frames, views)])


def cached_features(
    data: PolicyDataset,
    extractor: FeatureExtractor,
    size: tuple[int, int],
    random_views: int,
    photos: PhotoFolders,
    worker_count: int,
) -> CachedFeatures:
    """Open the dataset's features, and first encode whichever are not yet in the cache."""
    steps = hashlib.sha256(b"".join(e.steps.tobytes() for e in data.episodes)).hexdigest()
    key = [
        VERSION,
        data.fingerprint,
        steps,
        data.cameras,
        size,
        extractor.weights_hash,
        extractor.bf16,
    ]
    views: list[np.ndarray] = []
    # Clean and randomized views are separate entries, so that policies share the clean one.
    for count in dict.fromkeys([0, random_views]):
        entry = _CacheEntry(data, extractor, size, count, EPISODES_PER_WORKER * worker_count)
        features = entry.open(json.dumps([*key, count, photos.hashes() if count else {}]))
        views += list(features.swapaxes(0, 1))
    return CachedFeatures(views)


@dataclass(frozen=True)
class _CacheEntry:
    """The features of a dataset's clean view if `random_views` is 0, or else of those views."""

    data: PolicyDataset
    extractor: FeatureExtractor
    size: tuple[int, int]
    random_views: int
    episodes_per_save: int

    @property
    def shape(self) -> tuple[int, ...]:
        encoder = self.extractor.encoder
        grid = [side // encoder.patch_size for side in self.size]
        views = max(self.random_views, 1)
        return self.data.frame_count, views, len(self.data.cameras), *grid, encoder.dim

    def open(self, key: str) -> np.ndarray:
        cache = Cache("policies")
        path = cache.path(key)
        if path.exists() and not self._has_shape(path):
            path.unlink(missing_ok=True)
        # Encoding can take hours, so it goes to a file that outlives an interruption.
        unfinished = cache.folder / "unfinished" / path.name
        return np.load(cache.file(key, lambda out: self._encode(unfinished, out)), mmap_mode="r")

    def _has_shape(self, path: Path) -> bool:
        try:
            return np.load(path, mmap_mode="r").shape == self.shape
        except (OSError, ValueError, EOFError):
            return False

    def _encode(self, unfinished: Path, out: Path) -> None:
        unfinished.parent.mkdir(exist_ok=True)
        progress_file = unfinished.with_suffix(".json")
        can_resume = progress_file.exists() and self._has_shape(unfinished)
        done = read_json(progress_file)["episodes"] if can_resume else 0
        episodes = self.data.episodes
        row = sum(len(episode.steps) for episode in episodes[:done])
        rows, *row_shape = self.shape
        _check_free_space(unfinished.parent, 2 * (rows - row) * math.prod(row_shape))
        store = np.lib.format.open_memmap(unfinished, "r+" if done else "w+", "f2", self.shape)
        with track("Randomizing" if self.random_views else "Encoding", rows, row) as advance:
            for start in range(done, len(episodes), self.episodes_per_save):
                numbers = range(start, min(start + self.episodes_per_save, len(episodes)))
                for frames in self.data.frames(numbers, self.size, self.random_views):
                    patches = self.extractor(frames, self.size).half().cpu().numpy()
                    store[row : row + len(patches)] = patches
                    row += len(patches)
                    advance(len(patches))
                store.flush()
                write_json(progress_file, {"episodes": numbers.stop})
        del store  # Some systems cannot rename a file that is still mapped.
        unfinished.replace(out)
        progress_file.unlink()


def _check_free_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InvarError(
            f"The features take {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            "Set INVAR_CACHE to a larger disk, lower --size or raise --stride."
        )
