"""95% intervals, resampled over episodes: frames of one episode are not independent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: tuple[float, float] | None  # None with a single episode


def bootstrap(
    counts: np.ndarray, episodes: Sequence[str], statistic: Callable[[np.ndarray], np.ndarray]
) -> Estimate:
    """Estimate `statistic` of the column sums of `counts`, which has a row for each frame.

    `statistic` maps (columns, ...) to (...).
    """
    names, episode = np.unique(episodes, return_inverse=True)
    totals = np.zeros((len(names), counts.shape[1]))
    np.add.at(totals, episode, counts)
    chances = np.full(len(names), 1 / len(names))
    repeats = np.random.default_rng(0).multinomial(len(names), chances, RESAMPLES)
    with np.errstate(divide="ignore", invalid="ignore"):
        value, resampled = statistic(totals.sum(axis=0)), statistic((repeats @ totals).T)
    if not np.isfinite(value):
        return Estimate(None, None)
    if len(names) < 2:
        return Estimate(float(value), None)
    low, high = np.quantile(resampled[np.isfinite(resampled)], [0.025, 0.975]).tolist()
    return Estimate(float(value), (low, high))


def rate(hits: np.ndarray, trials: np.ndarray, episodes: Sequence[str]) -> Estimate:
    return bootstrap(np.stack([hits, trials], axis=1), episodes, lambda sums: sums[0] / sums[1])


def errors_removed(before: np.ndarray, after: np.ndarray, episodes: Sequence[str]) -> Estimate:
    """The share of the errors `before` that are gone `after`. Both are resampled together."""
    return bootstrap(
        np.stack([before, after], axis=1), episodes, lambda sums: 1 - sums[1] / sums[0]
    )
