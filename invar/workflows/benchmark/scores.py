"""From each policy's episodes to the benchmark's figures."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from invar._utils.files import Format
from invar._utils.results import Result
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap, Estimate
from invar.workflows.benchmark.config import POLICIES

FORMAT = Format("policy-benchmark", 1)
BASELINES = ("backbone", "backbone_dr")


class PolicyTrial(NamedTuple):
    """A policy that has been trained and has played under every condition."""

    task: str
    policy: str
    seed: int
    about: dict[str, Any]  # its policy.json
    episodes: dict[str, list[dict[str, Any]]]  # by condition


def tabulate(trials: list[PolicyTrial], planned: int) -> Result:
    tasks = {name: _task(mine) for name, mine in _grouped(trials, "task").items()}
    policies = [name for name in POLICIES if any(trial.policy == name for trial in trials)]
    # A mean over other tasks for each policy would compare nothing.
    whole = [task for task in tasks if set(tasks[task]) == set(policies)]
    counted = [trial for trial in trials if trial.task in whole]
    rates: dict[str, dict[str, Bootstrap]] = {}
    spans: dict[str, dict[str, tuple[float, float]]] = {}
    for policy, mine in _grouped(counted, "policy").items():
        played: dict[str, dict[int, np.ndarray]] = defaultdict(dict)  # by condition, then task
        for task, seeds in _grouped(mine, "task").items():
            for condition in seeds[0].episodes:
                played[condition][whole.index(task)] = _by_episode(seeds, condition, "success")
        rates[policy] = {
            name: np.mean([_resampled(values, task) for task, values in each.items()], axis=0)
            for name, each in played.items()
        }
        spans[policy] = {
            name: _wilson(np.concatenate(list(each.values()))) for name, each in played.items()
        }
    ours = rates.get("invar", {})
    return {
        "success": {p: {c: float(rate[0]) for c, rate in rates[p].items()} for p in rates},
        "intervals": spans,
        "invar_minus": {
            p: intervals.change(ours, rates[p]) for p in BASELINES if ours and p in rates
        },
        "lost": {
            policy: intervals.summarise({"all": one["clean"] - one["all"]})
            for policy, one in rates.items()
            if {"clean", "all"} <= set(one)
        },
        "epochs_to_90": {p: _mean_epochs(mine) for p, mine in _grouped(counted, "policy").items()},
        "tasks_in_means": whole,
        "tasks": tasks,
        "trials": {"finished": len(trials), "planned": planned},
    }


def _task(trials: list[PolicyTrial]) -> Result:
    return {
        policy: {
            "conditions": {condition: _cell(seeds, condition) for condition in seeds[0].episodes},
            "epochs_to_90": _mean_epochs(seeds),
            "seeds": [
                {"seed": trial.seed}
                | {name: trial.about[name] for name in ("checkpoints", "chosen", "epochs_to_90")}
                for trial in seeds
            ],
        }
        for policy, seeds in _grouped(trials, "policy").items()
    }


def _cell(seeds: list[PolicyTrial], condition: str) -> Result:
    """The seeds share their episodes, so together they count as that many trials and no more."""
    success = _by_episode(seeds, condition, "success")
    cell = {
        "success": float(success.mean()),
        "by_seed": [float(_by_episode([one], condition, "success").mean()) for one in seeds],
        "episodes": len(success),
    }
    spans: dict[str, Any] = {"success": _wilson(success)}
    if "coverage" in seeds[0].episodes[condition][0]:
        coverage = Estimate.of(_resampled(_by_episode(seeds, condition, "coverage"), 0))
        cell["coverage"], spans["coverage"] = coverage.value, coverage.interval
    return cell | {"intervals": spans}


def _wilson(success: np.ndarray) -> tuple[float, float]:
    return intervals.wilson(float(success.sum()), len(success))


def _by_episode(seeds: list[PolicyTrial], condition: str, name: str) -> np.ndarray:
    return np.mean([[row[name] for row in one.episodes[condition]] for one in seeds], axis=0)


def _resampled(values: np.ndarray, stream: int) -> Bootstrap:
    return intervals.mean(values, list(map(str, range(len(values)))), stream)


def _mean_epochs(trials: list[PolicyTrial]) -> float | None:
    """Of those that ever succeeded."""
    reached = [trial.about["epochs_to_90"] for trial in trials if trial.about["epochs_to_90"]]
    return float(np.mean(reached)) if reached else None


def _grouped(trials: Iterable[PolicyTrial], field: str) -> dict[str, list[PolicyTrial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[getattr(trial, field)].append(trial)
    return dict(groups)
