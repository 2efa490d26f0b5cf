"""Retention: whether fine-tuning has cost the backbone's skill on real images (forgetting)."""

from collections.abc import Sequence

from invar._utils.files import Format
from invar._utils.progress import track
from invar._utils.results import NOWHERE, ResultFiles
from invar.eval.models import EvalModel, ModelPair
from invar.eval.retention.probe import Probe
from invar.eval.schema import Estimates, ProbeResult, to_estimates
from invar.metrics.intervals import Bootstrap


class RetentionMetrics(Estimates, total=False):
    """The metrics of the probes that ran, under the names in each probe's `LABELS`."""

    knn_accuracy: float
    linear_accuracy: float
    depth_rmse: float | None
    depth_delta1: float | None
    davis_jf: float
    davis_j: float
    davis_f: float
    gripper_error: float
    gripper_error_relit: float
    gripper_error_blind: float
    correspondence: float | None
    color_accuracy: float
    color_control: float
    color_pasted_accuracy: float
    color_pasted_control: float
    color_dyed_accuracy: float
    color_dyed_control: float


class RetentionScores(RetentionMetrics):
    """One model's metrics, with its name."""

    encoder: str


class RetentionResult(RetentionScores, ProbeResult):
    """The JSON of `invar eval retention`. The encoder's scores are at the top level."""

    backbone: RetentionScores
    change: RetentionMetrics
    samples: dict[str, dict[str, int]]
    labels: dict[str, list[str]]
    """The title, the unit and the meaning of each metric."""


FORMAT = Format[RetentionResult]("retention", 1)


def retention(
    models: ModelPair, probes: Sequence[Probe], outputs: ResultFiles = NOWHERE
) -> RetentionResult:
    """Run every probe on both models. Each change has a paired bootstrap interval."""
    inputs = models.inputs | {probe.name: probe.inputs for probe in probes}
    outputs.check(inputs)
    for probe in probes:
        models.check_not_trained_on(probe.files, f"the {probe.name} probe")

    def measure(model: EvalModel, label: str) -> dict[str, Bootstrap]:
        metrics: dict[str, Bootstrap] = {}
        with track(label, sum(probe.progress_total for probe in probes)) as advance:
            for probe in probes:
                advance(0, probe.name)
                metrics |= probe.measure(model, advance)
        return metrics

    after, before = models.measure_both(measure)
    change = {name: after[name] - before[name] for name in after}
    result: RetentionResult = {
        "encoder": models.encoder.name,
        **to_estimates(RetentionMetrics, after),
        "backbone": {"encoder": models.backbone.name, **to_estimates(RetentionMetrics, before)},
        "change": to_estimates(RetentionMetrics, change),
        "samples": {probe.name: probe.samples for probe in probes},
        "labels": {
            name: list(label) for p in probes for name, label in p.LABELS.items() if name in after
        },
        "warnings": [line for probe in probes for line in probe.warnings],
        "problems": list(dict.fromkeys(line for probe in probes for line in probe.problems)),
        "inputs": inputs,
    }
    return outputs.write(FORMAT.stamp(result))
