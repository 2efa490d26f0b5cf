"""Naming and counting the samples that cannot be read, and stopping when there are too many."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from invar._utils.progress import console
from invar.errors import InvarError
from invar.pretrain.loader.sources import DataSource


class CorruptSample(NamedTuple):
    """A sample that cannot be read: where it is, and why."""

    source: int
    part: int
    sample: int
    reason: str


class CorruptSamples:
    """The tally of a run's corrupt samples, in which each counts and is reported once."""

    def __init__(self, sources: list[DataSource], max_share: float, show: bool) -> None:
        self.sources = sources
        self.max_share = max_share
        self.show = show
        self.locations: set[tuple[int, int, int]] = set()
        self.counts = Counter[int]()  # by source
        self._reported: set[str] = set()
        for index, source in enumerate(sources):
            for part in source.parts:
                if part.damage:
                    self.counts[index] += part.lost
                    self._report(part.damage)

    def add(self, samples: Iterable[CorruptSample]) -> None:
        for source, part, sample, reason in samples:
            is_counted_with_part = reason == self.sources[source].parts[part].damage
            if not is_counted_with_part and (source, part, sample) not in self.locations:
                self.locations.add((source, part, sample))
                self.counts[source] += 1
                self._report(reason)

    def check(self) -> None:
        if error := self.excess():
            raise error

    def excess(self) -> InvarError | None:
        """The error to stop with, if any source has too many corrupt samples."""
        for index, count in self.counts.items():
            source = self.sources[index]
            total = sum(part.planned for part in source.parts)
            if count > self.max_share * total:
                repair = "and resume" if source.survives_repair else "and train into a new --out"
                return InvarError(
                    f"{count} of the {total} samples in {source.name} are damaged, which is over "
                    f"the limit of {100 * self.max_share:g}%. Repair what is named above {repair}, "
                    "or resume with a higher --max-damaged-share."
                )
        return None

    def _report(self, reason: str) -> None:
        if self.show and reason not in self._reported:
            self._reported.add(reason)
            console.print(f"Skipping damaged data: {reason}.")
