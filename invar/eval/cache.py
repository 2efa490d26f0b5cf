"""On-disk caches of features and other tensors."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from invar._utils.cache import Cache

VERSION = 1  # Raise it when the same weights and pixels would give other features.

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
    """One network's features, with an entry for each frame.

    Frames arrive resized, so a key that holds their pixels covers all preprocessing.
    """

    def __init__(self, network: str) -> None:
        super().__init__("features")
        self.network = f"{VERSION} {network}"

    def get(
        self, kind: str, frames: np.ndarray, compute: Callable[[np.ndarray], Tensors]
    ) -> Tensors:
        """Return `compute(frames)`, and run it only on the frames that are not cached."""
        prefix = f"{self.network} {kind} {frames.shape[1:]}".encode()
        keys = [prefix + frame.tobytes() for frame in frames]
        entries = [self.read(key) or {} for key in keys]
        if missing := [index for index, entry in enumerate(entries) if not entry]:
            computed = compute(frames[missing])
            for row, index in enumerate(missing):
                entries[index] = {name: rows[row].contiguous() for name, rows in computed.items()}
                self.write(keys[index], entries[index])
        return {name: torch.stack([entry[name] for entry in entries]) for name in entries[0]}
