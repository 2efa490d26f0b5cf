"""Tensors on disk, in files that are named by all that decided them."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress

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


class TensorCache:
    """One folder of the cache. When it outgrows its limit, the least recently used files go."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.folder = cache_folder(kind)
        self.is_writable = cache_bytes() > 0
        self.until_pruning = 0.0

    def read(self, key: bytes) -> Tensors | None:
        path = self.folder / _file_name(key)
        try:
            entry = load(path.read_bytes())
        except (OSError, SafetensorError):
            return None
        with suppress(OSError):
            os.utime(path)
        return entry

    def write(self, key: bytes, entry: Tensors) -> None:
        if not self.is_writable:
            return
        path = self.folder / _file_name(key)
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
                f"{self.kind.capitalize()} are not being cached: {self.folder}: {error.strerror}. "
                "Set INVAR_CACHE to another folder."
            )


class FeatureCache(TensorCache):
    """A file for each frame. Frames arrive resized, so their pixels stand for all preprocessing."""

    def __init__(self, network: str) -> None:
        super().__init__("features")
        self.network = f"{VERSION} {network}"

    def get(
        self, kind: str, frames: np.ndarray, compute: Callable[[np.ndarray], Tensors]
    ) -> Tensors:
        """`compute(frames)`, run only on the frames that it has not seen."""
        keys = [f"{self.network} {kind} {one.shape}".encode() + one.tobytes() for one in frames]
        found = {index: entry for index, key in enumerate(keys) if (entry := self.read(key))}
        if missing := [index for index in range(len(frames)) if index not in found]:
            computed = compute(frames[missing])
            for row, index in enumerate(missing):
                found[index] = {name: rows[row].contiguous() for name, rows in computed.items()}
                self.write(keys[index], found[index])
        return {name: torch.stack([found[i][name] for i in sorted(found)]) for name in found[0]}


def _file_name(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:32]
