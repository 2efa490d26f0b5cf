"""Naming and counting the samples that cannot be read, and stopping when there are too many."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from invar._utils.progress import console
from invar.errors import InvarError
from invar.pretrain.loader.sources import DataSource


class CorruptSample(NamedTuple):
    source: int
    part: int
    number: int
    reason: str


class CorruptSamples:
    def __init__(self, sources: list[DataSource], limit: float, show: bool) -> None:
        self.sources, self.limit, self.show = sources, limit, show
        self.places: set[tuple[int, int, int]] = set()
        self.counts = Counter[int]()
        self._named: set[str] = set()
        for index, source in enumerate(sources):
            for part in source.parts:
                if part.damage:
                    self.counts[index] += part.lost
                    self._name(part.damage)

    def add(self, found: Iterable[CorruptSample]) -> None:
        for source, part, number, reason in found:
            if (source, part, number) not in self.places:
                self.places.add((source, part, number))
                self.counts[source] += 1
                self._name(reason)

    def check(self) -> None:
        if error := self.excess():
            raise error

    def excess(self) -> InvarError | None:
        for index, count in self.counts.items():
            source = self.sources[index]
            total = sum(part.planned for part in source.parts)
            if count > self.limit * total:
                repair = "and resume" if source.survives_repair else "and train into a new --out"
                return InvarError(
                    f"{count} of the {total} samples in {source.name} are damaged, which is over "
                    f"the limit of {100 * self.limit:g}%. Repair what is named above {repair}, or "
                    "resume with a higher --max-damaged-share."
                )
        return None

    def _name(self, reason: str) -> None:
        if self.show and reason not in self._named:
            self._named.add(reason)
            console.print(f"Skipping damaged data: {reason}.")
