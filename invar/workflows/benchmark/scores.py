"""The benchmark's success rates and their intervals, from each policy's episodes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap, Estimate
from invar.policy.records import EpisodeScore, TrainingSummary
from invar.policy.rollout import bootstrap_episodes

BASELINES = ("backbone", "backbone_dr")

TaskSettings = dict[str, dict[str, Any]]  # the dumped config of each step of a task


class PolicyTrial(NamedTuple):
    """A policy that has been trained with one seed, and rolled out under every condition."""

    task: str
    policy: str
    seed: int
    training: TrainingSummary
    episodes: dict[str, list[EpisodeScore]]  # by condition


class SeedSummary(TrainingSummary):
    """How the training with one seed went."""

    seed: int


class ConditionScores(TypedDict):
    """One policy's scores on one task, under one condition."""

    success: float
    by_seed: list[float]
    episodes: int
    coverage: NotRequired[float | None]  # Push-T only
    intervals: dict[str, tuple[float, float] | None]


class PolicyScores(TypedDict):
    """One policy's scores on one task."""

    conditions: dict[str, ConditionScores]
    epochs_to_90: float | None
    seeds: list[SeedSummary]


class BenchmarkScores(TypedDict):
    """The means over the tasks, each by policy and then by condition, and every task's scores."""

    success: dict[str, dict[str, float]]
    intervals: dict[str, dict[str, tuple[float, float]]]
    invar_minus: dict[str, dict[str, Any]]  # invar's paired lead over each baseline
    lost: dict[str, dict[str, Any]]  # the paired drop from the condition "clean" to "all"
    epochs_to_90: dict[str, float | None]
    tasks_in_means: list[str]
    tasks: dict[str, dict[str, PolicyScores]]  # by task, and then by policy
    trials: dict[str, int]


class BenchmarkResult(BenchmarkScores):
    """The content of a benchmark's result.json."""

    encoder: str
    backbone: str
    inputs: dict[str, str]
    settings: dict[str, TaskSettings]


def tabulate(trials: list[PolicyTrial], planned: int) -> BenchmarkScores:
    grouped: dict[str, dict[str, list[PolicyTrial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        grouped[trial.task][trial.policy].append(trial)
    policies = {trial.policy for trial in trials}
    # Means over different tasks for each policy could not be compared.
    common = {task: runs for task, runs in grouped.items() if set(runs) == policies}
    counted = [trial for trial in trials if trial.task in common]
    rates: dict[str, dict[str, Bootstrap]] = {trial.policy: {} for trial in counted}
    bounds: dict[str, dict[str, tuple[float, float]]] = {policy: {} for policy in rates}
    outcomes: dict[str, dict[str, np.ndarray]] = {policy: {} for policy in rates}
    for (policy, condition), by_task in _successes(common.values()).items():
        # An episode has one appearance in every task and for every policy, so all of these
        # bootstraps draw the same episodes.
        rates[policy][condition] = np.mean([bootstrap_episodes(x) for x in by_task], axis=0)
        outcomes[policy][condition] = np.concatenate(by_task)
        bounds[policy][condition] = _wilson(outcomes[policy][condition])

    def difference(first: tuple[str, str], second: tuple[str, str]) -> tuple[Bootstrap, np.ndarray]:
        """One policy and condition minus another: the rate's bootstrap, and each episode's."""
        return (
            rates[first[0]][first[1]] - rates[second[0]][second[1]],
            outcomes[first[0]][first[1]] - outcomes[second[0]][second[1]],
        )

    baselines = [policy for policy in BASELINES if policy in rates and rates.get("invar")]
    return BenchmarkScores(
        success={p: {c: float(rate[0]) for c, rate in rates[p].items()} for p in rates},
        intervals=bounds,
        invar_minus={
            p: intervals.rate_differences(
                {c: difference(("invar", c), (p, c)) for c in rates["invar"]}
            )
            for p in baselines
        },
        lost={
            policy: intervals.rate_differences(
                {"all": difference((policy, "clean"), (policy, "all"))}
            )
            for policy, rate in rates.items()
            if {"clean", "all"} <= set(rate)
        },
        epochs_to_90={p: _mean_epochs(t for t in counted if t.policy == p) for p in rates},
        tasks_in_means=list(common),
        tasks={t: {p: _policy_scores(s) for p, s in runs.items()} for t, runs in grouped.items()},
        trials={"finished": len(trials), "planned": planned},
    )


def _successes(
    tasks: Iterable[dict[str, list[PolicyTrial]]],
) -> dict[tuple[str, str], list[np.ndarray]]:
    """Each episode's success, by policy and condition, and then by task."""
    successes: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
    for runs in tasks:
        for policy, seeds in runs.items():
            for condition in seeds[0].episodes:
                successes[policy, condition].append(_by_episode(seeds, condition, "success"))
    return successes


def _policy_scores(seeds: list[PolicyTrial]) -> PolicyScores:
    return PolicyScores(
        conditions={name: _condition_scores(seeds, name) for name in seeds[0].episodes},
        epochs_to_90=_mean_epochs(seeds),
        seeds=[
            SeedSummary(
                seed=trial.seed,
                checkpoints=trial.training["checkpoints"],
                chosen=trial.training["chosen"],
                epochs_to_90=trial.training["epochs_to_90"],
            )
            for trial in seeds
        ],
    )


def _condition_scores(seeds: list[PolicyTrial], condition: str) -> ConditionScores:
    """The seeds share their episodes, so the sample size is that of the episodes and no more."""
    success = _by_episode(seeds, condition, "success")
    scores: ConditionScores = {
        "success": float(success.mean()),
        "by_seed": [float(_by_episode([trial], condition, "success").mean()) for trial in seeds],
        "episodes": len(success),
        "intervals": {"success": _wilson(success)},
    }
    if "coverage" in seeds[0].episodes[condition][0]:
        coverage = Estimate.of(bootstrap_episodes(_by_episode(seeds, condition, "coverage")))
        scores["coverage"] = coverage.value
        scores["intervals"]["coverage"] = coverage.interval
    return scores


def _wilson(success: np.ndarray) -> tuple[float, float]:
    return intervals.wilson_interval(float(success.sum()), len(success))


def _by_episode(
    seeds: list[PolicyTrial], condition: str, metric: Literal["success", "coverage"]
) -> np.ndarray:
    """Each episode's value of the metric, averaged over the seeds."""
    return np.mean([[e[metric] for e in trial.episodes[condition]] for trial in seeds], axis=0)


def _mean_epochs(trials: Iterable[PolicyTrial]) -> float | None:
    """The mean of `epochs_to_90` over the trials that ever succeeded."""
    reached = [epochs for trial in trials if (epochs := trial.training["epochs_to_90"])]
    return float(np.mean(reached)) if reached else None
