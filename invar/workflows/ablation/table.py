"""From each trial's resampled figures to one result, in which every difference is paired."""

from typing import Any, NamedTuple

from invar._utils.files import Format
from invar._utils.results import Result
from invar.metrics.intervals import Bootstrap, change, divide, summarise
from invar.workflows.ablation.config import AblationTrial

FORMAT = Format("ablation", 1)

Figures = dict[str, Bootstrap]


class ScoredTrial(NamedTuple):
    trial: AblationTrial
    pairs: int  # that it could train on
    figures: Figures


def tabulate(
    backbone: Figures | None,
    rows: list[ScoredTrial],
    samples: dict[str, Any],
    inputs: dict[str, Any],
) -> Result:
    return FORMAT.stamp(
        {
            "variants": [_describe(row, rows, backbone) for row in rows] if backbone else [],
            "backbone": backbone and summarise(backbone),
            "samples": samples,
            "inputs": inputs,
        }
    )


def _describe(row: ScoredTrial, rows: list[ScoredTrial], backbone: Figures) -> dict[str, Any]:
    trial, config, figures = row.trial, row.trial.config, row.figures
    bases = [other for other in rows if other.trial.variant == trial.base]
    base = min(bases, key=lambda other: other.trial.config.seed != config.seed, default=None)
    simulated = config.batch_size * (1 - config.anchor.share if config.anchor else 1)
    errors_left = divide(1 - figures["accuracy"], 1 - backbone["accuracy"])
    return {
        "title": trial.title,
        "variant": trial.variant,
        "seed": config.seed,
        "base": trial.base,
        "steps": config.steps,
        "pairs": row.pairs,
        "passes": config.steps * simulated / row.pairs,
        **summarise(figures | {"errors_removed": 1 - errors_left}),
        "change": change(figures, backbone),
        "change_from_base": base and change(figures, base.figures),
    }
