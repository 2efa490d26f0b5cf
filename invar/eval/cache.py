"""Tensors on disk, in files that are named by all that decided them."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from invar._utils.cache import Cache

VERSION = 1  # raise it when the same weights and pixels would give other features

Tensors = dict[str, Tensor]


class TensorCache:
    """A `Cache` whose entries are named tensors."""

    def __init__(self, kind: str) -> None:
        self.files = Cache(kind)

    def read(self, key: bytes) -> Tensors | None:
        with suppress(SafetensorError):
            return load(self.files.read(key) or b"")
        return None

    def write(self, key: bytes, entry: Tensors) -> None:
        self.files.write(key, save(entry))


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
