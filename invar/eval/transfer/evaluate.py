"""`invar eval transfer`: an encoder beside its backbone, on every camera of some twins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from invar._utils.files import Format
from invar._utils.progress import track
from invar._utils.results import NOWHERE, Result, ResultFiles
from invar.data.real.twin import Twin
from invar.encoder.acceleration import has_bf16
from invar.errors import InvarError
from invar.eval.cache import TensorCache
from invar.eval.models import EvalModel, ModelPair
from invar.eval.transfer import scores
from invar.eval.transfer.config import TransferConfig
from invar.eval.transfer.scores import Figures, Predictions
from invar.eval.transfer.views import TwinView, load_views
from invar.metrics.intervals import change, summarise

FORMAT = Format("transfer", 1)
HEADLINE_FIGURES = ("relative_error", "keypoint", "iou", "tool_error")
CACHE_VERSION = 1  # raise it when the same features would give other predictions


@dataclass(frozen=True)
class Measurement:
    """One encoder's predictions and figures, for each view."""

    views: Sequence[TwinView]
    predictions: list[Predictions]
    figures: list[Figures]

    @property
    def pooled(self) -> Figures:
        return scores.pool_figures(self.views, self.figures)

    def describe(self) -> dict[str, Any]:
        by_seed = list(map(scores.relative_error_by_seed, self.views, self.predictions))
        cameras = {
            view.name: summarise(figures) | {"relative_error_by_seed": errors.tolist()}
            for view, figures, errors in zip(self.views, self.figures, by_seed, strict=True)
        }
        return summarise(self.pooled) | {
            "relative_error_by_seed": scores.pool(self.views, by_seed).tolist(),
            "cameras": cameras,
        }


@dataclass(frozen=True)
class Evaluation:
    """The result, and what its page draws pictures from."""

    result: Result
    subjects: ModelPair
    encoder: Measurement
    backbone: Measurement


def evaluate_transfer(
    subjects: ModelPair,
    twins: Sequence[Twin],
    config: TransferConfig,
    outputs: ResultFiles = NOWHERE,
) -> Evaluation:
    """Episodes that either network trained on as real pairs are not scored."""
    encoder, backbone = subjects
    trained_on = encoder.real_episodes | backbone.real_episodes
    views = load_views(twins, config, encoder.encoder.patch_size, trained_on)
    inputs = subjects.inputs | {
        "views": {view.name: view.fingerprint for view in views},
        "randomized": [view.randomized_fingerprint for view in views if view.randomized],
        "renders": config.renders,
        "seeds": config.seeds,
    }
    outputs.check(inputs)
    after, before = subjects.each(lambda one, label: measure(one, views, config.seeds, label))
    result = {
        "encoder": encoder.name,
        **after.describe(),
        "backbone": {"encoder": backbone.name, **before.describe()},
        "change": change(after.pooled, before.pooled),
    }
    if config.domain_randomization:
        rival = measure(backbone, views, config.seeds, "Domain randomization", randomized=True)
        result["domain_randomization"] = rival.describe()
        result["change_from_domain_randomization"] = change(after.pooled, rival.pooled)
    warnings = twin_warnings(views) + _regressions(result)
    if config.shuffle:
        warnings = ["The states are shuffled, so these figures are a control."]
    result |= {
        "verdict": _verdict(result, encoder.weights == backbone.weights),
        "samples": {view.name: _describe_view(view) for view in views},
        "warnings": warnings,
        "inputs": inputs,
    }
    return Evaluation(outputs.write(FORMAT.stamp(result)), subjects, after, before)


def measure(
    subject: EvalModel,
    views: Sequence[TwinView],
    seeds: int,
    label: str | None = None,
    randomized: bool = False,
    cached: bool = True,
) -> Measurement:
    """With a `label`, it shows its progress."""
    cache = TensorCache("predictions")
    network = subject.cache.network if subject.cache else subject.weights
    predictions = []
    with track(label or "", len(views), show=bool(label)) as advance:
        for view in views:
            frames = view.fingerprint + (view.randomized_fingerprint if randomized else "")
            key = f"{CACHE_VERSION} {network} {has_bf16(subject.device)} {frames} {seeds}".encode()
            if cached and (entry := cache.read(key)):
                predicted = Predictions(**entry)
            else:
                predicted = scores.predict(subject.policy_patches, view, seeds, randomized)
                if not predicted.positions.isfinite().all():
                    raise InvarError(
                        f"{subject.name} gives NaN or infinite features on {view.name}."
                    )
                if cached:
                    cache.write(key, predicted._asdict())
            predictions.append(predicted)
            advance(1, view.name)
    return Measurement(views, predictions, list(map(scores.score, views, predictions)))


def twin_warnings(views: Sequence[TwinView]) -> list[str]:
    notes = dict.fromkeys(note for view in views for note in view.notes)
    return list(notes) + [
        f"The rendered outlines of {view.name} do not fit its real frames, so its figures may "
        "measure a wrong camera or wrong states. Fit it with `invar calibrate pose`."
        for view in views
        if not view.outlines.fits
    ]


def _regressions(result: Result) -> list[str]:
    """A mean can improve while one camera gets worse."""
    warnings = []
    for name, figures in result["cameras"].items():
        after = figures["relative_error"]
        before = result["backbone"]["cameras"][name]["relative_error"]
        if after > before:
            warnings.append(
                f"On {name} the encoder is worse than its backbone: its relative error is "
                f"{after:.2f} against {before:.2f}."
            )
    return warnings


def _verdict(result: Result, is_backbone: bool) -> str:
    error = (
        f"On real frames, a policy head misses the tool by {100 * result['tool_error']:.1f} cm, "
        f"{result['relative_error']:.2f} of a blind guess's error."
    )
    if is_backbone:
        return error
    before = f"the backbone's {result['backbone']['relative_error']:.2f}"
    low, high = result["change"]["intervals"]["relative_error"] or (-np.inf, np.inf)
    direction = "worse" if result["change"]["relative_error"] > 0 else "better"
    doubt = ", but the difference is inconclusive" if low <= 0 <= high else ""
    return f"{error} That is {direction} than {before}{doubt}."


def _describe_view(view: TwinView) -> dict[str, Any]:
    return {
        "frames": len(view.real),
        "episodes": list(dict.fromkeys(view.episodes)),
        "episodes_trained_on": view.left_out,
        "tools": view.tools,
        "outlines_fit": bool(view.outlines.fits),
    }
