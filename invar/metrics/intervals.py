"""95% confidence intervals: a cluster bootstrap over episodes, and Wilson score intervals.

Frames of one episode are not independent, so the bootstrap resamples whole episodes. A metric is
carried as a `Bootstrap` array: its value, and then its value in each resample. The same episodes
and seed give the same resamples, so the difference of two such arrays is a paired bootstrap.

A percentile bootstrap is too narrow for few episodes, so those are widened to Student's t. With
fewer than three, or if they all agree, nothing shows how a metric varies, and it has no interval.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np

RESAMPLES = 2000
MIN_EPISODES = 3
WELL_SIZED = 20  # From this many episodes on, the percentile bootstrap is used as it is.
NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)
# The 97.5% quantile of Student's t, from 2 degrees of freedom to 18. Training has no SciPy.
T_QUANTILES = (
    *(4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228),
    *(2.201, 2.179, 2.160, 2.145, 2.131, 2.120, 2.110, 2.101),
)

Bootstrap = np.ndarray  # (1 + RESAMPLES,), or (1,) from too few episodes


@dataclass(frozen=True)
class Estimate:
    """A metric's value, and its 95% percentile bootstrap interval."""

    value: float | None
    """None where the metric is undefined, as for 0 / 0."""
    interval: tuple[float, float] | None
    """None if there are too few episodes, or if they all give the same value."""

    @classmethod
    def of(cls, metric: Bootstrap) -> Self:
        value = metric[0]
        resamples = metric[1:][np.isfinite(metric[1:])]
        if not np.isfinite(value):
            return cls(None, None)
        if not len(resamples):
            return cls(float(value), None)
        low, high = np.quantile(resamples, [0.025, 0.975]).tolist()
        if math.isclose(low, high, rel_tol=1e-9, abs_tol=1e-12):
            return cls(float(value), None)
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
    size = RESAMPLES if count >= MIN_EPISODES else 0
    resamples = np.random.default_rng(seed).multinomial(count, uniform, size)
    return np.vstack([np.ones(count), resamples])


def widen(metric: Bootstrap, episodes: int, highest: float = math.inf) -> Bootstrap:
    """Spread a small sample's resamples, so that a mean gets about Student's t interval.

    This is linear, so differences stay paired. A metric that no resample makes negative stays so,
    and none exceeds `highest`. Several metrics may be stacked along the first axis.
    """
    if episodes >= WELL_SIZED:
        return metric
    value = metric[..., :1]
    if episodes < MIN_EPISODES:
        return value
    bessel = math.sqrt(episodes / (episodes - 1))
    factor = bessel * T_QUANTILES[episodes - MIN_EPISODES] / NORMAL_QUANTILE
    lowest = np.where((metric < 0).any(axis=-1, keepdims=True), -np.inf, 0)
    with np.errstate(invalid="ignore"):  # A ratio may be infinite.
        return np.clip(value + factor * (metric - value), lowest, highest)


def rate_differences(differences: Mapping[str, tuple[Bootstrap, np.ndarray]]) -> dict[str, Any]:
    """Paired differences of success rates, in their JSON form. Each has an interval with width.

    Each is given as its bootstrap, and as the difference in each episode. Where the bootstrap has
    too little to go on, `adjusted_wald_interval` takes its place.
    """
    result = summarize({name: resampled for name, (resampled, _) in differences.items()})
    for name, (_, by_episode) in differences.items():
        if len(by_episode) < WELL_SIZED or result["intervals"][name] is None:
            result["intervals"][name] = adjusted_wald_interval(by_episode)
    return result


def adjusted_wald_interval(differences: np.ndarray) -> tuple[float, float]:
    """Bonett and Price's 95% interval for a paired difference of rates.

    It is the Wald interval after adding one episode that each side wins.
    """
    padded = np.append(differences, [-1.0, 1.0])
    center = float(padded.mean())
    margin = NORMAL_QUANTILE * float(padded.std()) / math.sqrt(len(padded))
    return max(-1.0, center - margin), min(1.0, center + margin)


def wilson_interval(successes: float, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a rate. Unlike a bootstrap, it has width at 0 and at 1."""
    z = NORMAL_QUANTILE
    margin = z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    low, high = ((successes + z**2 / 2 + sign * margin) / (trials + z**2) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)


def bootstrap_sums(values: np.ndarray, episodes: Sequence[str], seed: int = 0) -> np.ndarray:
    """Bootstrap the sum of each column: (frames, columns) -> (columns, 1 + RESAMPLES).

    Pass what is computed from the sums through `widen`.
    """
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
    columns = np.stack([numerators, denominators], axis=1)
    ratio = divide(*bootstrap_sums(columns, episodes, seed))
    is_share = (columns[:, 0] <= columns[:, 1]).all()
    return widen(ratio, len(set(episodes)), 1 if is_share else math.inf)


def bootstrap_mean(values: Any, episodes: Sequence[str], seed: int = 0) -> Bootstrap:
    """Bootstrap a mean over frames."""
    return bootstrap_ratio(values, np.ones(len(values)), episodes, seed)


def errors_removed(before: np.ndarray, after: np.ndarray, episodes: Sequence[str]) -> Estimate:
    """The relative error reduction, 1 - after / before, from a paired bootstrap of the counts."""
    return Estimate.of(1 - bootstrap_ratio(after, before, episodes))
