"""Which sample comes at which position of the endless stream: a function of the seed alone."""

from enum import IntEnum
from fractions import Fraction
from functools import lru_cache

import numpy as np

# Samples are shuffled across this many shards at a time, so that reads stay in the page cache.
SHARDS_PER_WINDOW = 32


class LoaderRng(IntEnum):
    """The loader's RNG streams. Each use of randomness has its own."""

    SHARD_ORDER, SAMPLE_ORDER, AUGMENTATION, REPLACEMENT, FOCUS = range(5)


class ShuffledOrder:
    """The order of one source's samples. Each epoch visits every sample once."""

    def __init__(self, counts: list[int], seed: int) -> None:
        self.counts = np.array(counts)
        self.seed = seed
        self.total = sum(counts)

    def __getitem__(self, position: int) -> tuple[int, int]:
        """The shard at `position`, and the sample's index in it."""
        epoch, position = divmod(position, self.total)
        shards, starts = _epoch(self, epoch)
        first, last = self._window(starts, position)
        start = starts[first]
        position = start + _shuffle(self.seed, epoch, first, starts[last] - start)[position - start]
        slot = int(np.searchsorted(starts, position, "right")) - 1
        return int(shards[slot]), int(position - starts[slot])

    def window(self, position: int) -> tuple[list[int], int]:
        """The shards that are being read at `position`, and the position at which that ends."""
        epoch, position = divmod(position, self.total)
        shards, starts = _epoch(self, epoch)
        first, last = self._window(starts, position)
        return shards[first:last].tolist(), epoch * self.total + int(starts[last])

    def _window(self, starts: np.ndarray, position: int) -> tuple[int, int]:
        slot = int(np.searchsorted(starts, position, "right")) - 1
        first = slot - slot % SHARDS_PER_WINDOW
        return first, min(first + SHARDS_PER_WINDOW, len(self.counts))


@lru_cache(maxsize=64)
def _epoch(order: ShuffledOrder, epoch: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([order.seed, LoaderRng.SHARD_ORDER, epoch])
    shards = rng.permutation(len(order.counts))
    return shards, np.append(0, order.counts[shards].cumsum())


@lru_cache(maxsize=32)
def _shuffle(seed: int, epoch: int, window: int, size: int) -> np.ndarray:
    rng = np.random.default_rng([seed, LoaderRng.SAMPLE_ORDER, epoch, window])
    return rng.permutation(size).astype(np.int32)


class WeightedInterleave:
    """A deterministic mix of sources, spread evenly and exactly in proportion to their weights."""

    def __init__(self, weights: list[Fraction]) -> None:
        # Each source takes its share of the positions that those before it have left.
        self.shares = [weight / sum(weights[index:]) for index, weight in enumerate(weights)]

    def __getitem__(self, position: int) -> tuple[int, int]:
        """The source at `position`, and how many positions it has had before this one."""
        for source, share in enumerate(self.shares[:-1]):
            taken = position * share.numerator // share.denominator
            if (position + 1) * share.numerator // share.denominator > taken:
                return source, taken
            position -= taken
        return len(self.shares) - 1, position
