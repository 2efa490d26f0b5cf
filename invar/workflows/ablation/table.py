"""A study's result, from each trial's bootstrapped metrics. Every difference in it is paired."""

from typing import Any, NamedTuple, TypedDict

from invar.eval.schema import Estimates, to_estimates
from invar.metrics.intervals import Bootstrap, divide
from invar.workflows.ablation.config import AblationTrial

Metrics = dict[str, Bootstrap]


class ScoredTrial(NamedTuple):
    """A trial that has been trained and scored."""

    trial: AblationTrial
    pairs: int  # in its training data
    metrics: Metrics


class TrialSummary(Estimates):
    """One trial's row. It also holds each metric of the study's probes, under the metric's name."""

    title: str
    variant: str
    seed: int
    base: str | None
    steps: int
    pairs: int
    passes: float
    change: Estimates
    change_from_base: Estimates | None


class StudyResult(TypedDict):
    """The content of a study's result.json. Which metrics it has depends on the study's probes."""

    variants: list[TrialSummary]
    backbone: Estimates | None  # None until the backbone is scored
    backbone_name: str
    twins_fit: bool  # whether every twin's renders are aligned with its real frames
    labels: dict[str, list[str]]  # the title, unit and meaning of each retention metric
    samples: dict[str, Any]  # by probe
    inputs: dict[str, Any]
    warnings: list[str]


def summarize_trial(
    scored: ScoredTrial, others: list[ScoredTrial], backbone: Metrics
) -> TrialSummary:
    """A trial's metrics, and their changes from the backbone's and from its base variant's."""
    trial, pairs, metrics = scored
    config = trial.config
    bases = [other for other in others if other.trial.variant == trial.base]
    # The base is compared at the same seed, if it has been run with it.
    base = min(bases, key=lambda other: other.trial.config.seed != config.seed, default=None)
    pairs_per_step = config.batch_size * (1 - config.anchor.share if config.anchor else 1)
    errors_left = divide(1 - metrics["accuracy"], 1 - backbone["accuracy"])
    return {
        "title": trial.title,
        "variant": trial.variant,
        "seed": config.seed,
        "base": trial.base,
        "steps": config.steps,
        "pairs": pairs,
        "passes": config.steps * pairs_per_step / pairs,
        **to_estimates(Estimates, metrics | {"errors_removed": 1 - errors_left}),
        "change": _change(metrics, backbone),
        "change_from_base": _change(metrics, base.metrics) if base else None,
    }


def _change(after: Metrics, before: Metrics) -> Estimates:
    return to_estimates(Estimates, {name: after[name] - before[name] for name in after})
