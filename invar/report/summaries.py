"""Results as tables of text, which the terminal and the page both show."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from invar.report import metric_labels, verdict
from invar.report.metric_labels import DEGREES, MM, PERCENT, PLAIN, MetricLabel, MetricValues, Unit

if TYPE_CHECKING:
    from invar.eval.ood import OodResult
    from invar.eval.patch_matching import PatchMatchingResult
    from invar.eval.retention import RetentionResult
    from invar.eval.sysid.dynamics.calibrate import FittedValue, ServoFitResult
    from invar.eval.sysid.dynamics.replay import ReplayResult, ReplayScores
    from invar.eval.transfer.evaluate import PooledTransferScores, TransferResult
    from invar.sim.render.camera_model import CameraCalibrationResult

INTERVALS = (
    "Brackets hold 95% bootstrap intervals, which need three episodes that do not all agree."
)
UNSEEN_BIAS = (
    "A bias that a joint's command and its reading share, such as a wrong zero, is invisible to "
    "replay. Measure the real arm in a known pose to rule one out."
)
SAMPLE_COUNTS = {
    "transfer": "{pairs} pairs (episodes: {episodes})",
    "twins": "{frames} real frames (cameras: {cameras})",
    "classes": "{scored} pictures of {classes} classes, fitted on {train}",
    "depth": "{scored} pictures, fitted on {train}",
    "davis": "{frames} frames (sequences: {sequences})",
    "gripper": "{frames} frames (episodes: {episodes})",
    "correspondence": "{frames} frames (episodes: {episodes})",
    "color": "{frames} drawn frames",
    "color_pasted": "{frames} frames (distinct real frames: {sources})",
    "color_dyed": "{frames} frames (distinct real frames: {sources})",
}


class Row(NamedTuple):
    """One row of a table. Only a page shows its `meaning`."""

    title: str
    cells: list[str]
    meaning: str = ""


class Summary(NamedTuple):
    """A table of formatted text, with a note to print below it."""

    title: str
    columns: list[str]
    rows: list[Row]
    note: str


def _rows(labels: dict[str, MetricLabel], *columns: MetricValues) -> list[Row]:
    """A row for each metric that the last column has."""
    return [
        Row(label.title, [label.unit.format(column, name) for column in columns], label.meaning)
        for name, label in labels.items()
        if name in columns[-1]
    ]


def patch_matching(result: PatchMatchingResult) -> list[Summary]:
    rows = _rows(metric_labels.PATCH_MATCHING, result["backbone"], result)
    rows.append(Row("Errors removed", ["", PERCENT.format(result, "errors_removed")]))
    unmasked = ""
    if count := result.get("unmasked_pairs"):
        unmasked = f"{count} have no mask, so their scenery counts too. "
    note = (
        f"{result['pairs']} {result['split']} pairs from {result['episodes']} episodes were "
        f"scored. {unmasked}{INTERVALS}\n{verdict.patch_matching(result)}"
    )
    return [Summary("", ["Backbone", "Encoder"], rows, note)]


def transfer(result: TransferResult) -> list[Summary]:
    """The pooled metrics and, if there are several cameras, each one's relative error."""
    models: dict[str, PooledTransferScores] = {"Backbone": result["backbone"], "Encoder": result}
    if baseline := result.get("domain_randomization"):
        models = {"Backbone with domain randomization": baseline} | models
    frames = {name: samples["frames"] for name, samples in result["samples"].items()}
    by_seed = ", ".join(map(PLAIN.number, result["relative_error_by_seed"]))
    note = (
        f"Probes were fitted on {result['inputs']['renders']} clean renders for each camera, and "
        f"scored on {sum(frames.values())} real frames. {INTERVALS} For each seed of the policy "
        f"head, the encoder's relative error is {by_seed}."
    )
    pooled = Summary("", list(models), _rows(metric_labels.REAL_TRANSFER, *models.values()), note)
    if len(frames) == 1:
        return [pooled]
    rows = []
    for name, count in frames.items():
        scores = [model["cameras"][name] for model in models.values()]
        errors = [PLAIN.format(metrics, "relative_error") for metrics in scores]
        keypoints = " to ".join(PERCENT.quantity(metrics["keypoint"]) for metrics in scores[-2:])
        rows.append(Row(f"{name} ({count} frames)", [*errors, keypoints]))
    columns = [*models, "Keypoint, backbone to encoder"]
    note = "Each twin counts equally in the pooled metrics."
    return [pooled, Summary("Relative error by camera", columns, rows, note)]


def ood(result: OodResult) -> list[Summary]:
    tables = []
    for name, samples in result["samples"].items():
        reference, held_out, sim = (
            "{frames} frames (episodes: {episodes})".format(**counts)
            for counts in (samples["reference"], samples["held_out"], samples["sim"])
        )
        note = (
            f"The reference set has {reference}, the held-out set {held_out}, and the simulated "
            f"set {sim}. Randomized views are {samples['draws']}. {INTERVALS}"
        )
        scores = result["backbone"]["cameras"][name], result["cameras"][name]
        rows = _rows(metric_labels.OOD, *scores)
        tables.append(Summary(name and f"Camera {name}", ["Backbone", "Encoder"], rows, note))
    return tables


def retention(result: RetentionResult) -> list[Summary]:
    rows = []
    for name, (title, unit, meaning) in metric_labels.parse_labels(result["labels"]).items():
        cells = [unit.format(result["backbone"], name), unit.format(result, name)]
        rows.append(Row(title, [*cells, unit.signed.format(result["change"], name)], meaning))
    sentences = [
        f"The {probe} probe scored {SAMPLE_COUNTS[probe].format(**counts)}."
        for probe, counts in result["samples"].items()
    ]
    return [Summary("", ["Backbone", "Encoder", "Change"], rows, " ".join([*sentences, INTERVALS]))]


def replay(result: ReplayResult) -> list[Summary]:
    """The replay loss, and each joint's part in it."""
    return _replay_tables(result, {"": result}, "were replayed")


def servos(result: ServoFitResult) -> list[Summary]:
    """The fitted servo parameters, and the replay loss before and after the fit."""

    def cell(parameter: FittedValue) -> str:
        text = "none" if parameter["after"] is None else f"{parameter['after']:.3g}"
        return text if parameter["identified"] else f"{text}?"

    joints = result["servos"]
    rows = [
        Row(name.replace("_", " "), [cell(servo[name]) for servo in joints.values()])
        for name in next(iter(joints.values()))
    ]
    note = "Units are SI. These motions do not identify a value that has a ?, so do not rely on it."
    models: dict[str, ReplayScores] = {"Before": result["before"], "Fitted": result}
    losses = _replay_tables(result, models, "were left out of the fit")
    return [Summary("", list(joints), rows, note), *losses]


def _replay_tables(
    result: ReplayResult, models: dict[str, ReplayScores], use: str
) -> list[Summary]:
    samples = result["samples"]
    note = (
        f"{samples['seconds']:.0f} s (motions: {samples['motions']}) {use}, read as "
        f"{result['inputs']['units']}. {INTERVALS}"
    )
    rows = []
    for name, joint in result["joints"].items():
        is_hinge = joint["unit"] == "rad"
        lever = Unit(1000 * math.pi / 180, 1).quantity(joint["lever"]) if is_hinge else ""
        offset = (DEGREES if is_hinge else MM).signed.format(joint, "offset")
        rows.append(Row(name, [PERCENT.format(joint, "share"), offset, lever]))
    columns = ["Share of the error", "Real minus simulated", "Lever, mm/°"]
    return [
        Summary("", list(models), _rows(metric_labels.REPLAY, *models.values()), note),
        Summary("", columns, rows, UNSEEN_BIAS),
    ]


def camera(result: CameraCalibrationResult) -> list[Summary]:
    """Each camera's fitted color response and noise, and whether it has a background plate."""
    cameras = result["cameras"].values()
    noise = [f"{fit['shot_noise']:.2g} mean + {fit['read_noise']:.2g}" for fit in cameras]
    rows = [
        Row("Gain, RGB", [" ".join(f"{x:.2f}" for x in fit["gain"]) for fit in cameras]),
        Row("Offset, RGB", [" ".join(f"{x:+.2f}" for x in fit["offset"]) for fit in cameras]),
        Row("Noise variance", noise),
        Row("Plate", ["yes" if fit["plate"] else "no" for fit in cameras]),
    ]
    return [Summary("", list(result["cameras"]), rows, "Only the reference frames were used.")]
