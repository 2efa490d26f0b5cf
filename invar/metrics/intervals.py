"""95% intervals, resampled over episodes: frames of one episode are not independent.

A figure is carried as `Bootstrap`: its value, and then its value in each resample. The same
episodes are always resampled alike, so the difference of two such arrays is a paired one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np

RESAMPLES = 2000

Bootstrap = np.ndarray  # (1 + RESAMPLES,), or (1,) from a single episode


@dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: tuple[float, float] | None  # None with a single episode

    @classmethod
    def of(cls, figure: Bootstrap) -> Self:
        value, resamples = figure[0], figure[1:][np.isfinite(figure[1:])]
        if not np.isfinite(value):
            return cls(None, None)
        if not len(resamples):
            return cls(float(value), None)
        low, high = np.quantile(resamples, [0.025, 0.975]).tolist()
        return cls(float(value), (low, high))


def summarise(figures: Mapping[str, Bootstrap]) -> dict[str, Any]:
    """As a result holds them: each value by its name, and `intervals`."""
    estimates = {name: Estimate.of(figure) for name, figure in figures.items()}
    intervals = {name: estimate.interval for name, estimate in estimates.items()}
    return {name: estimate.value for name, estimate in estimates.items()} | {"intervals": intervals}


def change(after: Mapping[str, Bootstrap], before: Mapping[str, Bootstrap]) -> dict[str, Any]:
    """Each figure's paired difference, summarised."""
    return summarise({name: after[name] - before[name] for name in after})


def repeats(count: int, seed: int = 0) -> np.ndarray:
    """(1 + RESAMPLES, count): how often each episode is taken. The first row takes each once."""
    chances = np.full(count, 1 / count)
    drawn = np.random.default_rng(seed).multinomial(count, chances, RESAMPLES * (count > 1))
    return np.vstack([np.ones(count), drawn])


def wilson(successes: float, trials: int) -> tuple[float, float]:
    """The 95% interval of a rate. It holds at 0 and 1, where resampling gives no width."""
    z = NormalDist().inv_cdf(0.975)
    half = z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    low, high = ((successes + z**2 / 2 + side * half) / (trials + z**2) for side in (-1, 1))
    return max(0.0, low), min(1.0, high)


def totals(values: np.ndarray, episodes: Sequence[str]) -> np.ndarray:
    """(frames, columns) -> (episodes, columns)."""
    names, episode = np.unique(episodes, return_inverse=True)
    summed = np.zeros((len(names), values.shape[1]))
    np.add.at(summed, episode, values)
    return summed


def sums(values: np.ndarray, episodes: Sequence[str], seed: int = 0) -> np.ndarray:
    """(frames, columns) -> each column's sum, resampled."""
    summed = totals(values, episodes)
    return (repeats(len(summed), seed) @ summed).T


def divide(top: Bootstrap, bottom: Bootstrap) -> Bootstrap:
    with np.errstate(divide="ignore", invalid="ignore"):
        return top / bottom


def ratio(top: Any, bottom: Any, episodes: Sequence[str], seed: int = 0) -> Bootstrap:
    return divide(*sums(np.stack([top, bottom], axis=1), episodes, seed))


def mean(values: Any, episodes: Sequence[str], seed: int = 0) -> Bootstrap:
    return ratio(values, np.ones(len(values)), episodes, seed)


def rate(hits: np.ndarray, trials: np.ndarray, episodes: Sequence[str]) -> Estimate:
    return Estimate.of(ratio(hits, trials, episodes))


def errors_removed(before: np.ndarray, after: np.ndarray, episodes: Sequence[str]) -> Estimate:
    """The share of the errors `before` that are gone `after`. Both are resampled together."""
    return Estimate.of(1 - ratio(after, before, episodes))
