"""95% confidence intervals: a cluster bootstrap over episodes, and Wilson score intervals.

Frames of one episode are not independent, so the bootstrap resamples whole episodes. A metric is
carried as a `Bootstrap` array: its value, and then its value in each resample. The same episodes
and seed give the same resamples, so the difference of two such arrays is a paired bootstrap.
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
    """A metric's value, and its 95% percentile bootstrap interval."""

    value: float | None
    """None where the metric is undefined, as for 0 / 0."""
    interval: tuple[float, float] | None
    """None if there is only one episode."""

    @classmethod
    def of(cls, metric: Bootstrap) -> Self:
        value = metric[0]
        resamples = metric[1:][np.isfinite(metric[1:])]
        if not np.isfinite(value):
            return cls(None, None)
        if not len(resamples):
            return cls(float(value), None)
        low, high = np.quantile(resamples, [0.025, 0.975]).tolist()
        return cls(float(value), (low, high))


def summarize(metrics: Mapping[str, Bootstrap]) -> dict[str, Any]:
    """The JSON form of these metrics: each one's value by name, and `intervals` by name."""
    estimates = {name: Estimate.of(metric) for name, metric in metrics.items()}
    intervals = {name: estimate.interval for name, estimate in estimates.items()}
    return {name: estimate.value for name, estimate in estimates.items()} | {"intervals": intervals}


def paired_differences(
    after: Mapping[str, Bootstrap], before: Mapping[str, Bootstrap]
) -> dict[str, Any]:
    """The paired difference of each metric, `after` minus `before`, in its JSON form."""
    return summarize({name: after[name] - before[name] for name in after})


def bootstrap_counts(count: int, seed: int = 0) -> np.ndarray:
    """How often each resample takes each episode: (1 + RESAMPLES, count). Row 0 is all ones."""
    uniform = np.full(count, 1 / count)
    resamples = np.random.default_rng(seed).multinomial(count, uniform, RESAMPLES * (count > 1))
    return np.vstack([np.ones(count), resamples])


def wilson_interval(successes: float, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a rate. Unlike a bootstrap, it has width at 0 and at 1."""
    z = NormalDist().inv_cdf(0.975)
    margin = z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    low, high = ((successes + z**2 / 2 + sign * margin) / (trials + z**2) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)


def bootstrap_sums(values: np.ndarray, episodes: Sequence[str], seed: int = 0) -> np.ndarray:
    """Bootstrap the sum of each column: (frames, columns) -> (columns, 1 + RESAMPLES)."""
    names, episode_index = np.unique(episodes, return_inverse=True)
    by_episode = np.zeros((len(names), values.shape[1]))
    np.add.at(by_episode, episode_index, values)
    return (bootstrap_counts(len(names), seed) @ by_episode).T


def divide(numerator: Bootstrap, denominator: Bootstrap) -> Bootstrap:
    """Divide without a warning. `Estimate` leaves out the resamples that divide by zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return numerator / denominator


def bootstrap_ratio(
    numerators: Any, denominators: Any, episodes: Sequence[str], seed: int = 0
) -> Bootstrap:
    """Bootstrap the ratio of two sums over frames."""
    return divide(*bootstrap_sums(np.stack([numerators, denominators], axis=1), episodes, seed))


def bootstrap_mean(values: Any, episodes: Sequence[str], seed: int = 0) -> Bootstrap:
    """Bootstrap a mean over frames."""
    return bootstrap_ratio(values, np.ones(len(values)), episodes, seed)


def estimate_rate(hits: np.ndarray, trials: np.ndarray, episodes: Sequence[str]) -> Estimate:
    """Estimate a success rate from each frame's hits and trials."""
    return Estimate.of(bootstrap_ratio(hits, trials, episodes))


def errors_removed(before: np.ndarray, after: np.ndarray, episodes: Sequence[str]) -> Estimate:
    """The relative error reduction, 1 - after / before, from a paired bootstrap of the counts."""
    return Estimate.of(1 - bootstrap_ratio(after, before, episodes))
