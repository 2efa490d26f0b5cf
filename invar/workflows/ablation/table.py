"""A study's result, from each trial's bootstrapped metrics. Every difference in it is paired."""

from typing import Any, NamedTuple, TypedDict

from invar._utils.results import Result
from invar.metrics.intervals import Bootstrap, divide, paired_differences, summarize
from invar.workflows.ablation.config import AblationTrial

Metrics = dict[str, Bootstrap]


class ScoredTrial(NamedTuple):
    """A trial that has been trained and scored."""

    trial: AblationTrial
    pairs: int  # in its training data
    metrics: Metrics


class StudyResult(TypedDict):
    """The content of a study's result.json. Which metrics it has depends on the study's probes."""

    variants: list[Result]
    backbone: Result | None  # None until the backbone is scored
    backbone_name: str
    twins_fit: bool  # whether every twin's renders are aligned with its real frames
    samples: dict[str, Any]  # by probe
    inputs: dict[str, Any]
    warnings: list[str]


def summarize_trial(scored: ScoredTrial, others: list[ScoredTrial], backbone: Metrics) -> Result:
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
        **summarize(metrics | {"errors_removed": 1 - errors_left}),
        "change": paired_differences(metrics, backbone),
        "change_from_base": base and paired_differences(metrics, base.metrics),
    }
