"""Every training frame's patches, encoded once and kept in the cache as fp16."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np

from invar._utils.cache import Cache
from invar._utils.files import read_json, write_json
from invar._utils.progress import track
from invar.errors import InvarError
from invar.policy.data import PolicyDataset
from invar.policy.episodes import PhotoFolders
from invar.policy.feature_extractor import FeatureExtractor

VERSION = 1  # raise it when the same states and weights would give other features
EPISODES_FOR_A_WORKER = 2  # between saves


class CachedFeatures:
    """View 0 is clean, and the rest are randomized."""

    def __init__(self, parts: list[np.ndarray]) -> None:
        self.parts = parts  # each (frames, views, cameras, h, w, dim)
        self.views = [part[:, view] for part in parts for view in range(part.shape[1])]

    def take(self, frames: np.ndarray, views: np.ndarray) -> np.ndarray:
        return np.stack([self.views[v][f] for f, v in zip(frames, views, strict=True)])


def cached_features(
    data: PolicyDataset,
    eyes: FeatureExtractor,
    size: tuple[int, int],
    draws: int,
    photos: PhotoFolders,
    workers: int,
) -> CachedFeatures:
    steps = hashlib.sha256(b"".join(one.steps.tobytes() for one in data.tracks)).hexdigest()
    key = [VERSION, data.fingerprint, steps, data.cameras, size, eyes.weights, eyes.bf16]
    grid = [side // eyes.encoder.patch_size for side in size]
    frames = sum(len(one.steps) for one in data.tracks)
    cache = Cache("policies")

    def open_views(count: int) -> np.ndarray:
        entry = json.dumps([*key, count, photos.identity() if count else {}])
        shape = frames, max(count, 1), len(data.cameras), *grid, eyes.encoder.dim

        def create(path: Path) -> None:
            # Encoding can take hours, so it goes to a file that outlives a stop.
            unfinished = cache.folder / "unfinished" / cache.path(entry).name
            unfinished.parent.mkdir(exist_ok=True)
            _encode(unfinished, shape, data, eyes, size, count, EPISODES_FOR_A_WORKER * workers)
            unfinished.replace(path)
            unfinished.with_suffix(".json").unlink()

        if cache.path(entry).exists() and not _is_whole(cache.path(entry), shape):
            cache.path(entry).unlink(missing_ok=True)
        return np.load(cache.file(entry, create), mmap_mode="r")

    return CachedFeatures([open_views(count) for count in dict.fromkeys([0, draws])])


def _is_whole(path: Path, shape: tuple[int, ...]) -> bool:
    try:
        return np.load(path, mmap_mode="r").shape == shape
    except (OSError, ValueError, EOFError):
        return False


def _encode(
    path: Path,
    shape: tuple[int, ...],
    data: PolicyDataset,
    eyes: FeatureExtractor,
    size: tuple[int, int],
    draws: int,
    wave: int,
) -> None:
    progress = path.with_suffix(".json")
    done = read_json(progress)["episodes"] if progress.exists() and _is_whole(path, shape) else 0
    row, rows = sum(len(one.steps) for one in data.tracks[:done]), shape[0]
    _check_room(path.parent, 2 * (rows - row) * int(np.prod(shape[1:])))
    store = np.lib.format.open_memmap(path, "r+" if done else "w+", np.float16, shape)
    with track("Randomizing" if draws else "Encoding", rows, row) as advance:
        for start in range(done, len(data.tracks), wave):
            episodes = range(start, min(start + wave, len(data.tracks)))
            for cameras in data.frames(episodes, size, draws):
                patches = eyes(cameras, size).half().cpu().numpy()
                store[row : row + len(patches)] = patches
                row += len(patches)
                advance(len(patches))
            store.flush()
            write_json(progress, {"episodes": episodes.stop})


def _check_room(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InvarError(
            f"The features take {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            "Set INVAR_CACHE to a larger disk, lower --size or raise --stride."
        )
