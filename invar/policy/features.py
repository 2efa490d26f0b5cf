"""Every training frame's patches, encoded once and kept in the cache as fp16."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock

from invar.errors import InvarError
from invar.files import cache_folder, prune_cache, read_json, write_json
from invar.policy.data import Data
from invar.policy.episodes import Photos
from invar.policy.eyes import Eyes
from invar.progress import track

VERSION = 1  # raise it when the same states and weights would give other features
EPISODES_FOR_A_WORKER = 2  # between saves


class Features:
    """View 0 is clean, and the rest are randomized."""

    def __init__(self, parts: list[np.ndarray]) -> None:
        self.parts = parts  # each (frames, views, cameras, h, w, dim)
        self.views = [part[:, view] for part in parts for view in range(part.shape[1])]

    def take(self, frames: np.ndarray, views: np.ndarray) -> np.ndarray:
        return np.stack([self.views[v][f] for f, v in zip(frames, views, strict=True)])


def cached_features(
    data: Data, eyes: Eyes, size: tuple[int, int], draws: int, photos: Photos, workers: int
) -> Features:
    steps = hashlib.sha256(b"".join(one.steps.tobytes() for one in data.tracks)).hexdigest()
    key = [VERSION, data.fingerprint, steps, data.cameras, size, eyes.weights, eyes.bf16]
    grid = [side // eyes.encoder.patch_size for side in size]
    folder, parts = cache_folder("policies"), []
    for count in dict.fromkeys([0, draws]):
        named = json.dumps([*key, count, photos.identity() if count else {}])
        path = folder / f"{hashlib.sha256(named.encode()).hexdigest()[:32]}.npy"
        frames = sum(len(one.steps) for one in data.tracks)
        shape = frames, max(count, 1), len(data.cameras), *grid, eyes.encoder.dim
        (unfinished := folder / "unfinished" / path.name).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(unfinished.with_suffix(".lock")):  # another policy may want the same
            if not _is_whole(path, shape):
                prune_cache(folder)
                _encode(unfinished, shape, data, eyes, size, count, EPISODES_FOR_A_WORKER * workers)
                unfinished.replace(path)
                unfinished.with_suffix(".json").unlink()
            os.utime(path)  # the least recently used go first
            parts.append(np.load(path, mmap_mode="r"))
    return Features(parts)


def _is_whole(path: Path, shape: tuple[int, ...]) -> bool:
    try:
        return np.load(path, mmap_mode="r").shape == shape
    except (OSError, ValueError, EOFError):
        return False


def _encode(
    path: Path,
    shape: tuple[int, ...],
    data: Data,
    eyes: Eyes,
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
