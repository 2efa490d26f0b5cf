"""The endless stream of pairs.

Which sample comes at which position is a function of the seed alone. The step is therefore the
whole cursor, and ranks and workers cannot overlap, run dry or disagree.
"""

import signal
from collections.abc import Generator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from invar.corpus import Corpus, Shard
from invar.corpus.sample import square
from invar.errors import InvarError
from invar.pretrain.config import PretrainConfig

# Samples are shuffled across this many shards at a time, so that reads stay in the page cache.
SHARDS_PER_WINDOW = 32
_SHARD_ORDER, _SAMPLE_ORDER, _AUGMENTATION = range(3)


class Batch(NamedTuple):
    clean: Tensor  # (B, S, S, 3) uint8
    randomized: Tensor  # (B, S, S, 3) uint8
    draws: Tensor  # (B, views.draws) in [0, 1)
    keys: list[str]


class Order:
    """Each epoch visits every sample once."""

    def __init__(self, shards: list[Shard], seed: int) -> None:
        self.shards, self.seed = shards, seed
        self.counts = np.array([shard.count for shard in shards])
        self.total = int(self.counts.sum())

    def __getitem__(self, position: int) -> tuple[Shard, int]:
        epoch, position = divmod(position, self.total)
        order, starts = _epoch(self, epoch)
        place = int(np.searchsorted(starts, position, "right")) - 1
        first = place - place % SHARDS_PER_WINDOW
        start, end = starts[first], starts[min(first + SHARDS_PER_WINDOW, len(order))]
        position = start + _shuffle(self.seed, epoch, first, end - start)[position - start]
        place = int(np.searchsorted(starts, position, "right")) - 1
        return self.shards[order[place]], int(position - starts[place])


@lru_cache(maxsize=2)
def _epoch(order: Order, epoch: int) -> tuple[np.ndarray, np.ndarray]:
    shards = np.random.default_rng([order.seed, _SHARD_ORDER, epoch]).permutation(len(order.counts))
    return shards, np.append(0, order.counts[shards].cumsum())


@lru_cache(maxsize=2)
def _shuffle(seed: int, epoch: int, window: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, _SAMPLE_ORDER, epoch, window]).permutation(size)


class Batches(Dataset[Batch | InvarError | OSError]):
    """One rank's share of each step's batch."""

    def __init__(self, corpus: Corpus, config: PretrainConfig, rank: int, ranks: int) -> None:
        self.folder, self.config = corpus.folder, config
        self.order = Order(corpus.split("train"), config.seed)
        self.size = config.batch_size // ranks
        self.offset = rank * self.size

    def __getitem__(self, step: int) -> Batch | InvarError | OSError:
        first = step * self.config.batch_size + self.offset
        try:
            *arrays, keys = zip(*map(self._load, range(first, first + self.size)), strict=True)
        except (InvarError, OSError) as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback
        clean, randomized, draws = (torch.from_numpy(np.stack(array)) for array in arrays)
        return Batch(clean, randomized, draws, list(keys))

    def _load(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
        shard, index = self.order[position]
        sample = shard.read(self.folder, index)
        rng = np.random.default_rng([self.config.seed, _AUGMENTATION, position])
        views, along = self.config.views, rng.random()
        images = sample.clean(), sample.randomized(int(rng.integers(max(sample.draws, 1))))
        clean, randomized = (square(image, views.frame_size, along) for image in images)
        return clean, randomized, rng.random(views.draws, np.float32), sample.key


def stream(
    batches: Batches, steps: range, workers: int, device: torch.device
) -> Generator[Batch | Exception, None, None]:
    """Each step's batch on `device`, or the error that reading it gave."""
    # The loader stays away from accelerate, which would shard it again.
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=_leave_signals_to_the_trainer,
    )
    for batch in loader:
        if isinstance(batch, Batch):
            clean, randomized, draws = (part.to(device, non_blocking=True) for part in batch[:3])
            batch = Batch(clean, randomized, draws, batch.keys)
        yield batch


def _leave_signals_to_the_trainer(_: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
