"""The parts that every probe's JSON result shares. Each probe defines the rest beside its code."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict, TypeVar

from invar.metrics.intervals import Bootstrap, summarize


class Estimates(TypedDict):
    """Metrics as JSON holds them: an `Estimate`'s value is under the metric's name.

    `intervals` has each metric's 95% bootstrap interval, or None if only one episode was scored.
    """

    intervals: dict[str, tuple[float, float] | None]


class ProbeResult(TypedDict):
    """The notes that go with a result.

    Attributes:
        warnings: Reasons to doubt the metrics.
        problems: The files that could not be read, and were left out.
        inputs: The hashes and settings that determine the metrics.
    """

    warnings: list[str]
    problems: list[str]
    inputs: dict[str, Any]


Schema = TypeVar("Schema", bound=Estimates)


def to_estimates(schema: Callable[..., Schema], metrics: Mapping[str, Bootstrap]) -> Schema:
    """Reduce bootstrapped metrics to values and intervals, as the TypedDict `schema`."""
    return schema(**summarize(metrics))
