"""Features on disk, a file for each frame, named by the network and by the pixels that it saw."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from invar.files import cache_bytes, cache_folder, prune_cache
from invar.progress import console

VERSION = 1  # raise it when the same weights and pixels would give other features
PRUNE_EVERY = 0.05  # of the cache's size

Tensors = dict[str, Tensor]


class FeatureCache:
    """Frames arrive resized and recoloured, so their pixels stand for all preprocessing."""

    def __init__(self, network: str) -> None:
        self.network, self.folder = f"{VERSION} {network}", cache_folder("features")
        self.is_writable = cache_bytes() > 0
        self.until_pruning = 0.0

    def get(
        self, kind: str, frames: np.ndarray, compute: Callable[[np.ndarray], Tensors]
    ) -> Tensors:
        """`compute(frames)`, run only on the frames that it has not seen."""
        paths = [self._path(kind, frame) for frame in frames]
        found = {index: entry for index, path in enumerate(paths) if (entry := _read(path))}
        if missing := [index for index in range(len(frames)) if index not in found]:
            computed = compute(frames[missing])
            for row, index in enumerate(missing):
                found[index] = {name: rows[row].contiguous() for name, rows in computed.items()}
                self._write(paths[index], found[index])
        return {name: torch.stack([found[i][name] for i in sorted(found)]) for name in found[0]}

    def _path(self, kind: str, frame: np.ndarray) -> Path:
        digest = hashlib.sha256(f"{self.network} {kind} {frame.shape}".encode() + frame.tobytes())
        return self.folder / digest.hexdigest()[:32]

    def _write(self, path: Path, entry: Tensors) -> None:
        if not self.is_writable:
            return
        content, partial = save(entry), path.with_suffix(f".{os.getpid()}")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(content)
            partial.replace(path)
            self.until_pruning -= len(content)
            if self.until_pruning < 0:
                prune_cache(self.folder)
                self.until_pruning = PRUNE_EVERY * cache_bytes()
        except OSError as error:
            self.is_writable = False
            console.print(
                f"Features are not being cached: {self.folder}: {error.strerror}. Set INVAR_CACHE "
                "to another folder."
            )


def _read(path: Path) -> Tensors | None:
    try:
        entry = load(path.read_bytes())
    except (OSError, SafetensorError):
        return None
    with suppress(OSError):
        os.utime(path)  # the least recently used go first
    return entry
