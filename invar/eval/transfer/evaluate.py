"""`invar eval transfer`: an encoder beside its backbone, on every camera of some twins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np

from invar._utils.files import Format
from invar._utils.progress import track
from invar._utils.results import NOWHERE, ResultFiles
from invar.data.real.twin import Twin
from invar.encoder.acceleration import has_bf16
from invar.errors import InvarError
from invar.eval.cache import TensorCache
from invar.eval.models import EvalModel, ModelPair
from invar.eval.schema import Estimates, to_estimates
from invar.eval.transfer import scores
from invar.eval.transfer.config import TransferConfig
from invar.eval.transfer.examples import TransferExample, select_examples
from invar.eval.transfer.scores import Metrics, Predictions
from invar.eval.transfer.views import TwinView, load_twin_views
from invar.metrics.controls import failed_transfer_control

HEADLINE_METRICS = ("relative_error", "keypoint", "iou", "tool_error")
CACHE_VERSION = 2  # Raise it when the same features would give other predictions.


class TransferMetrics(Estimates):
    """The metrics of transfer. `report.metric_labels.REAL_TRANSFER` says what they mean."""

    relative_error: float
    relative_error_on_renders: float
    tool_error: float
    tool_error_on_renders: float
    tool_error_blind: float
    keypoint: float | None
    iou: float | None


class TransferCameraScores(TransferMetrics):
    """One camera's metrics, with the relative error of each seed's policy head."""

    relative_error_by_seed: list[float]


class PooledTransferScores(TransferCameraScores):
    """The mean of the scores over twins, and each camera's own."""

    cameras: dict[str, TransferCameraScores]


class TransferScores(PooledTransferScores):
    """One model's scores, with its name."""

    encoder: str


class TransferSamples(TypedDict):
    """What was scored on one camera."""

    frames: int
    episodes: list[str]
    episodes_trained_on: list[str]
    tools: list[str]
    outlines_fit: bool


class TransferResult(TransferScores):
    """The JSON of `invar eval transfer`. The encoder's scores are at the top level."""

    backbone: TransferScores
    change: TransferMetrics
    domain_randomization: NotRequired[PooledTransferScores]
    change_from_domain_randomization: NotRequired[TransferMetrics]
    verdict: str
    samples: dict[str, TransferSamples]
    warnings: list[str]
    inputs: dict[str, Any]


FORMAT = Format[TransferResult]("transfer", 1)


@dataclass(frozen=True)
class TransferMeasurement:
    """One model's predictions and bootstrapped metrics, for each view."""

    views: Sequence[TwinView]
    predictions: list[Predictions]
    metrics: list[Metrics]

    @property
    def pooled(self) -> Metrics:
        return {
            name: scores.pool(self.views, [metrics[name] for metrics in self.metrics])
            for name in self.metrics[0]
        }

    def change_from(self, baseline: "TransferMeasurement") -> TransferMetrics:
        """The difference in each pooled metric, with its paired interval."""
        before = baseline.pooled
        change = {name: after - before[name] for name, after in self.pooled.items()}
        return to_estimates(TransferMetrics, change)

    def summarize(self) -> PooledTransferScores:
        def with_seeds(metrics: Metrics, errors: np.ndarray) -> TransferCameraScores:
            estimates = to_estimates(TransferMetrics, metrics)
            return {**estimates, "relative_error_by_seed": errors.tolist()}

        by_seed = list(map(scores.relative_error_by_seed, self.views, self.predictions))
        cameras = {
            view.name: with_seeds(metrics, errors)
            for view, metrics, errors in zip(self.views, self.metrics, by_seed, strict=True)
        }
        return {**with_seeds(self.pooled, scores.pool(self.views, by_seed)), "cameras": cameras}


@dataclass(frozen=True)
class TransferEvaluation:
    """The result, and a few frames of each camera for the report to show."""

    result: TransferResult
    examples: dict[str, list[TransferExample]]


def evaluate_transfer(
    models: ModelPair,
    twins: Sequence[Twin],
    config: TransferConfig,
    outputs: ResultFiles = NOWHERE,
) -> TransferEvaluation:
    """Score both models, leaving out the episodes that either trained on as real pairs."""
    encoder, backbone = models
    trained_on = encoder.real_episodes | backbone.real_episodes
    size = encoder.graph.size if encoder.graph else None
    views = load_twin_views(twins, config, encoder.encoder.patch_size, trained_on, size)
    inputs = models.inputs | {
        "views": {view.name: view.fingerprint for view in views},
        "randomized": [view.randomized_fingerprint for view in views if view.randomized],
        "renders": config.renders,
        "seeds": config.seeds,
    }
    outputs.check(inputs)
    after, before = models.measure_both(
        lambda model, label: measure(model, views, config.seeds, label)
    )
    result: TransferResult = {
        "encoder": encoder.name,
        **after.summarize(),
        "backbone": {"encoder": backbone.name, **before.summarize()},
        "change": after.change_from(before),
        "verdict": "",
        "samples": {view.name: _samples(view) for view in views},
        "warnings": twin_warnings(views),
        "inputs": inputs,
    }
    result["verdict"] = _verdict(result, encoder.weights_hash == backbone.weights_hash)
    if not failed_transfer_control(result):
        result["warnings"] += _regressions(result)
    if config.shuffle:
        result["verdict"] = (
            "This is a control: with the states shuffled, the relative error is "
            f"{result['relative_error']:.2f}, and should be near or above 1."
        )
        result["warnings"] = ["The states are shuffled, so these metrics are a control."]
    if config.domain_randomization:
        baseline = measure(backbone, views, config.seeds, "Domain randomization", randomized=True)
        result["domain_randomization"] = baseline.summarize()
        result["change_from_domain_randomization"] = after.change_from(baseline)
    examples = {
        view.name: select_examples(models, view, predicted.keypoints)
        for view, predicted in zip(views, after.predictions, strict=True)
    }
    return TransferEvaluation(outputs.write(FORMAT.stamp(result)), examples)


def measure(
    model: EvalModel,
    views: Sequence[TwinView],
    seeds: int,
    label: str | None = None,
    randomized: bool = False,
    cached: bool = True,
) -> TransferMeasurement:
    """Fit and score one model's probes on each view. A `label` turns the progress bar on."""
    cache = TensorCache("predictions")
    network = model.cache.network if model.cache and not model.graph else model.weights_hash
    predictions = []
    with track(label or "", len(views), show=bool(label)) as advance:
        for view in views:
            frames = view.fingerprint + (view.randomized_fingerprint if randomized else "")
            key = f"{CACHE_VERSION} {network} {has_bf16(model.device)} {frames} {seeds}".encode()
            if cached and (entry := cache.read(key)):
                predicted = Predictions(**entry)
            else:
                predicted = scores.predict(
                    model.policy_patches, view, seeds, randomized, model.deployed_patches
                )
                if not predicted.positions.isfinite().all():
                    raise InvarError(f"{model.name} gives NaN or infinite features on {view.name}.")
                if cached:
                    cache.write(key, predicted._asdict())
            predictions.append(predicted)
            advance(1, view.name)
    return TransferMeasurement(views, predictions, list(map(scores.score, views, predictions)))


def twin_warnings(views: Sequence[TwinView]) -> list[str]:
    """Warn of the cameras that are not scored, and of those whose renders are misaligned."""
    skipped = dict.fromkeys(note for view in views for note in view.notes)
    return list(skipped) + [
        f"The rendered outlines of {view.name} do not fit its real frames, so its metrics may "
        "reflect a wrong camera or wrong states. Fit it with `invar calibrate pose`."
        for view in views
        if not view.outlines.fits
    ]


def _regressions(result: TransferResult) -> Iterator[str]:
    """Warn of each camera that got worse, since the mean can improve all the same."""
    for name, camera in result["cameras"].items():
        after = camera["relative_error"]
        before = result["backbone"]["cameras"][name]["relative_error"]
        if after > before:
            yield (
                f"On {name} the encoder is worse than its backbone: its relative error is "
                f"{after:.2f} against {before:.2f}."
            )


def _verdict(result: TransferResult, is_backbone: bool) -> str:
    if reason := failed_transfer_control(result):
        return f"There is no verdict on transfer, since a control failed. {reason}"
    error = (
        f"On real frames, a policy head misses the tool by {100 * result['tool_error']:.1f} cm, "
        f"{result['relative_error']:.2f} of a blind guess's error."
    )
    if is_backbone:
        return error
    before = f"the backbone's {result['backbone']['relative_error']:.2f}"
    low, high = result["change"]["intervals"]["relative_error"] or (-np.inf, np.inf)
    if low <= 0 <= high:
        return f"{error} The difference from {before} is inconclusive."
    return f"{error} That is {'worse' if low > 0 else 'better'} than {before}."


def _samples(view: TwinView) -> TransferSamples:
    return {
        "frames": len(view.real),
        "episodes": list(dict.fromkeys(view.episodes)),
        "episodes_trained_on": view.left_out,
        "tools": view.tools,
        "outlines_fit": bool(view.outlines.fits),
    }
