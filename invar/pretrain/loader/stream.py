"""The endless stream of samples.

Which sample comes at which position is a function of the seed alone. The step is therefore the
whole cursor, and ranks and workers cannot overlap, run dry or disagree.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

import numpy as np

from invar.data.shards import CorruptDataError, Sample, urls
from invar.errors import InvarError
from invar.pretrain.loader.corrupt import CorruptSample
from invar.pretrain.loader.parts import SourcePart
from invar.pretrain.loader.sampler import LoaderRng, ShuffledOrder, WeightedInterleave
from invar.pretrain.loader.sources import DataSource

MAX_REPLACEMENTS = 100

T = TypeVar("T")


class SampleStream:
    """Random access to the shuffled mix of some sources. Corrupt samples come back as values."""

    def __init__(self, sources: list[DataSource], seed: int) -> None:
        self.sources = sources
        self.seed = seed
        self.interleave = WeightedInterleave([source.weight for source in sources])
        # Each source has its own seed, or two of one shape would be read in step.
        self.orders = [
            ShuffledOrder([part.count for part in source.parts], seed + (index << 64))
            for index, source in enumerate(sources)
        ]
        self._fetched_until = [0] * len(sources)

    def read(self, position: int, decode: Callable[[Sample], T]) -> tuple[T, list[CorruptSample]]:
        """Decode the sample at `position`, or a nearby one of the same source if it is corrupt."""
        source, source_position = self.interleave[position]
        order = self.orders[source]
        corrupt: list[CorruptSample] = []
        for attempt in range(MAX_REPLACEMENTS):
            result = self.read_at(source, *order[source_position], decode)
            if not isinstance(result, CorruptSample):
                return result, corrupt
            corrupt.append(result)
            reach = min(256 << attempt, order.total)
            rng = np.random.default_rng([self.seed, LoaderRng.REPLACEMENT, position, attempt])
            source_position = abs(source_position + int(rng.integers(-reach, reach + 1)))
        raise InvarError(
            f"{MAX_REPLACEMENTS} samples in a row from {self.sources[source].name} are damaged. "
            f"For one, {corrupt[-1].reason}. Restore it from a copy, or render it again."
        )

    def first(
        self, count: int, decode: Callable[[Sample], T]
    ) -> tuple[list[T], list[CorruptSample]]:
        """Decode at most `count` samples, none of them twice. Corrupt ones are not replaced."""
        positions = range(min(count, sum(order.total for order in self.orders)))
        results = [
            self.read_at(source, *self.orders[source][source_position], decode)
            for source, source_position in (self.interleave[position] for position in positions)
            if source_position < self.orders[source].total
        ]
        decoded = [result for result in results if not isinstance(result, CorruptSample)]
        return decoded, [result for result in results if isinstance(result, CorruptSample)]

    def read_at(
        self, source: int, part: int, sample: int, decode: Callable[[Sample], T]
    ) -> T | CorruptSample:
        holder = self.sources[source].parts[part]
        try:
            return decode(holder.read(sample))
        except CorruptDataError as error:
            where = urls.shown(holder.location)
            is_located = error.reason == holder.damage or where in error.reason
            reason = error.reason if is_located else f"{error.reason} ({where})"
            return CorruptSample(source, part, sample, reason)

    def prefetch(self, position: int) -> None:
        """While one window of shards is read, download the next."""
        source, source_position = self.interleave[position]
        if source_position >= self._fetched_until[source]:
            _, self._fetched_until[source] = self.orders[source].window(source_position)
            shards, _ = self.orders[source].window(self._fetched_until[source])
            parts = [self.sources[source].parts[shard] for shard in shards]
            if parts := [part for part in parts if part.is_cached]:
                threading.Thread(target=_prefetch, args=[parts], name="fetch", daemon=True).start()


def _prefetch(parts: Iterable[SourcePart]) -> None:
    for part in parts:
        with suppress(InvarError, OSError):  # The read that needs this part will report it.
            part.prefetch()
