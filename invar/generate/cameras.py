"""Giving each camera its share of a shard, and reporting how each one did."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from invar.data.shards import Shard
from invar.data.shards.shard import CameraYield

PATIENCE = 30  # A camera gets this many tries for each pair, and then gives up its share.
LOW_YIELD = 0.25
MIN_REJECTED = 20  # Fewer say little about a camera.
_CAUSES = {
    "empty": "it sees too little of the robot and the objects",
    "blocked": "it sees nothing but the robot or an object, perhaps from inside one",
}


class CameraTally:
    """Counts a shard's pairs and rejected views by camera."""

    def __init__(self) -> None:
        self.pairs = Counter[str]()
        self.rejected: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def neediest(self, rng: np.random.Generator, names: Sequence[str]) -> str:
        """The camera with the fewest pairs, of those that have not run out of tries."""
        hopeful = [
            name
            for name in names
            if self.rejected[name].total() < PATIENCE * (self.pairs[name] + 1)
        ]
        fewest = min((self.pairs[name] for name in hopeful), default=0)
        return str(rng.choice([name for name in hopeful if self.pairs[name] == fewest] or names))

    def add(self, yields: dict[str, CameraYield]) -> None:
        for name, counts in yields.items():
            self.pairs[name] += counts["pairs"]
            self.rejected[name].update(counts["rejected"])

    def yields(self) -> dict[str, CameraYield]:
        names = sorted(name for name in {*self.pairs, *self.rejected} if self.views(name))
        return {
            name: {"pairs": self.pairs[name], "rejected": dict(self.rejected[name])}
            for name in names
        }

    def views(self, name: str) -> int:
        return self.pairs[name] + self.rejected[name].total()


def describe_yields(shards: Iterable[Shard]) -> Iterator[str]:
    """A line of each camera's pairs and yield, and a warning for each camera that mostly fails."""
    tally = CameraTally()
    for shard in shards:
        tally.add(shard.stats.get("cameras", {}))
    shares = {name: tally.pairs[name] / tally.views(name) for name in tally.yields()}
    if shares:
        listed = (f"{name} {tally.pairs[name]} ({share:.0%})" for name, share in shares.items())
        yield f"Pairs and yield by camera: {', '.join(listed)}"
    for name, share in shares.items():
        if share < LOW_YIELD and tally.rejected[name].total() >= MIN_REJECTED:
            reason = tally.rejected[name].most_common(1)[0][0]
            yield (
                f"Warning: the camera '{name}' gave {tally.pairs[name]} pairs from "
                f"{tally.views(name)} views, since {_CAUSES.get(reason, f'most were {reason}')}. "
                "Aim it at the workspace, give --states in which it sees the task, or leave it out "
                "with --camera."
            )
