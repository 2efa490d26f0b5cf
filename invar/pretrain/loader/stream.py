"""The endless stream of samples.

Which sample comes at which position is a function of the seed alone. The step is therefore the
whole cursor, and ranks and workers cannot overlap, run dry or disagree.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

import numpy as np

from invar.data.shards import CorruptDataError, Sample, remote
from invar.errors import InvarError
from invar.pretrain.loader.corrupt import CorruptSample
from invar.pretrain.loader.parts import Part
from invar.pretrain.loader.sampler import Draw, Mix, Order
from invar.pretrain.loader.sources import DataSource

MAX_STAND_INS = 100

T = TypeVar("T")


class SampleStream:
    def __init__(self, sources: list[DataSource], seed: int) -> None:
        self.sources, self.seed = sources, seed
        self.mix = Mix([source.weight for source in sources])
        # Each source has its own seed, or two of one shape would be read in step.
        self.orders = [
            Order([part.count for part in source.parts], seed + (index << 64))
            for index, source in enumerate(sources)
        ]
        self.damage: list[CorruptSample] = []  # for the caller to collect
        self._fetched_until = [0] * len(sources)

    def read(self, position: int, decode: Callable[[Sample], T]) -> T:
        """A sample from nearby in the same source stands in for a damaged one."""
        source, place = self.mix[position]
        order = self.orders[source]
        for attempt in range(MAX_STAND_INS):
            if (decoded := self.read_at(source, *order[place], decode)) is not None:
                return decoded
            reach = min(256 << attempt, order.total)
            rng = np.random.default_rng([self.seed, Draw.STAND_IN, position, attempt])
            place = abs(place + int(rng.integers(-reach, reach + 1)))
        example = f" For one, {self.damage[-1].reason}." if self.damage else ""
        raise InvarError(
            f"{MAX_STAND_INS} samples in a row from {self.sources[source].name} are damaged."
            f"{example} Restore it from a copy, or render it again."
        )

    def first(self, count: int, decode: Callable[[Sample], T]) -> list[T]:
        """At most `count` samples, and none of them twice."""
        positions = range(min(count, sum(order.total for order in self.orders)))
        places = (self.mix[position] for position in positions)
        found = (
            self.read_at(source, *self.orders[source][place], decode)
            for source, place in places
            if place < self.orders[source].total
        )
        return [decoded for decoded in found if decoded is not None]

    def read_at(
        self, source: int, part: int, number: int, decode: Callable[[Sample], T]
    ) -> T | None:
        holder = self.sources[source].parts[part]
        try:
            return decode(holder.read(number))
        except CorruptDataError as error:
            if error.reason != holder.damage:  # which is counted already
                where = remote.shown(holder.location)
                reason = error.reason if where in error.reason else f"{error.reason} ({where})"
                self.damage.append(CorruptSample(source, part, number, reason))
            return None

    def fetch_ahead(self, position: int) -> None:
        """While one window of shards is read, download the next."""
        source, place = self.mix[position]
        if place >= self._fetched_until[source]:
            order, parts = self.orders[source], self.sources[source].parts
            _, self._fetched_until[source] = order.window(place)
            shards, _ = order.window(self._fetched_until[source])
            if wanted := [parts[i] for i in shards if remote.is_cached(parts[i].location)]:
                threading.Thread(
                    target=_fetch_all, args=(wanted,), name="fetch", daemon=True
                ).start()


def _fetch_all(parts: Iterable[Part]) -> None:
    for part in parts:
        with suppress(InvarError, OSError):  # the read that needs it will say so
            part.fetch_ahead()
