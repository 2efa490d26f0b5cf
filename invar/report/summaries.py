"""Results as tables of text, which the terminal and the page both show."""

import math
from typing import Any, NamedTuple

from invar._utils.results import Result
from invar.report import metric_labels, wording
from invar.report.metric_labels import DEGREES, MM, PERCENT, PLAIN, MetricLabel, Unit

UNSEEN_BIAS = (
    "A bias that a joint's command and its reading share, such as a wrong zero, is invisible to "
    "replay. Measure the real arm in a known pose to rule one out."
)
SAMPLED = {
    "transfer": "{pairs} pairs (episodes: {episodes})",
    "twins": "{frames} real frames (cameras: {cameras})",
    "classes": "{scored} pictures of {classes} classes, fitted on {train}",
    "depth": "{scored} pictures, fitted on {train}",
    "davis": "{frames} frames (sequences: {sequences})",
    "gripper": "{frames} frames (episodes: {episodes})",
    "correspondence": "{frames} frames (episodes: {episodes})",
}


class Row(NamedTuple):
    title: str
    cells: list[str]
    meaning: str = ""


class Summary(NamedTuple):
    title: str
    columns: list[str]
    rows: list[Row]
    note: str


def _rows(table: dict[str, MetricLabel], *sides: dict[str, Any]) -> list[Row]:
    return [
        Row(read.title, [read.unit.write(side, name) for side in sides], read.meaning)
        for name, read in table.items()
        if name in sides[-1]
    ]


def patch_matching(result: Result) -> list[Summary]:
    table = {
        name: MetricLabel(title, PERCENT, text) for name, (title, text) in wording.READS.items()
    }
    rows = _rows(table, result["backbone"], result)
    rows.append(Row("Errors removed", ["", PERCENT.write(result, "errors_removed")]))
    note = (
        f"{result['pairs']} {result['split']} pairs from {result['episodes']} episodes, with 95% "
        f"intervals.\n{wording.verdict(result)}"
    )
    return [Summary("", ["Backbone", "Encoder"], rows, note)]


def transfer(result: Result) -> list[Summary]:
    sides = {"Backbone": result["backbone"], "Encoder": result}
    if rival := result.get("domain_randomization"):
        sides = {"Backbone with domain randomization": rival} | sides
    samples = result["samples"]
    seeds = ", ".join(f"{value:.2f}" for value in result["relative_error_by_seed"])
    note = (
        f"{sum(view['frames'] for view in samples.values())} real frames, with 95% intervals over "
        f"episodes. Probes are fitted on {result['inputs']['renders']} clean renders for each "
        f"camera. The encoder's relative error by head seed: {seeds}."
    )
    tables = [Summary("", list(sides), _rows(metric_labels.REAL_TRANSFER, *sides.values()), note)]
    if len(samples) > 1:
        rows = [
            Row(
                f"{name} ({view['frames']} frames)",
                [
                    *(
                        PLAIN.write(side["cameras"][name], "relative_error")
                        for side in sides.values()
                    ),
                    " to ".join(
                        PERCENT.write(side["cameras"][name] | {"intervals": {}}, "keypoint")
                        for side in (result["backbone"], result)
                    ),
                ],
            )
            for name, view in samples.items()
        ]
        note = "Each twin counts equally in the pooled figures."
        columns = [*sides, "Keypoint, backbone to encoder"]
        tables.append(Summary("Relative error by camera", columns, rows, note))
    return tables


def ood(result: Result) -> list[Summary]:
    summaries = []
    for camera, figures in result["cameras"].items():
        samples = result["samples"][camera]
        counts = (
            f"{samples[name]['frames']} {label} frames (episodes: {samples[name]['episodes']})"
            for name, label in (
                ("reference", "reference"),
                ("held_out", "held-out"),
                ("sim", "sim"),
            )
        )
        note = f"{', '.join(counts)}, with 95% intervals. Appearances are {samples['draws']}."
        rows = _rows(metric_labels.OOD, result["backbone"]["cameras"][camera], figures)
        summaries.append(
            Summary(camera and f"Camera {camera}", ["Backbone", "Encoder"], rows, note)
        )
    return summaries


def retention(result: Result) -> list[Summary]:
    rows = [
        Row(
            read.title,
            [
                *(read.unit.write(side, name) for side in (result["backbone"], result)),
                read.unit.signed.write(result["change"], name),
            ],
            read.meaning,
        )
        for name, read in metric_labels.RETENTION.items()
        if name in result
    ]
    counts = (f"{n.capitalize()}: {SAMPLED[n].format(**c)}." for n, c in result["samples"].items())
    note = f"{' '.join(counts)} With 95% intervals."
    return [Summary("", ["Backbone", "Encoder", "Change"], rows, note)]


def replay(result: Result) -> list[Summary]:
    """A servo fit's result has the model as it was under `before`."""
    sides = {"Before": result["before"], "Fitted": result} if "before" in result else {"": result}
    samples = result["samples"]
    note = (
        f"{samples['seconds']:.0f} s{' left out of the fit' * (len(sides) > 1)} "
        f"(motions: {samples['motions']}), read as {result['inputs']['units']}, with 95% intervals."
    )
    joints = []
    for name, figures in result["joints"].items():
        is_hinge = figures["unit"] == "rad"
        lever = Unit(1000 * math.pi / 180, 1, " mm/°").number(figures["lever"]) if is_hinge else ""
        offset = (DEGREES if is_hinge else MM).signed.write(figures, "offset")
        joints.append(Row(name, [PERCENT.write(figures, "share"), offset, lever]))
    columns = ["Share of the error", "Real minus simulated", "Lever, mm/°"]
    return [
        Summary("", list(sides), _rows(metric_labels.REPLAY, *sides.values()), note),
        Summary("", columns, joints, UNSEEN_BIAS),
    ]


def servos(result: Result) -> list[Summary]:
    def cell(entry: dict[str, Any]) -> str:
        text = "none" if entry["after"] is None else f"{entry['after']:.3g}"
        return text if entry["identified"] else f"{text}?"

    joints = result["servos"]
    rows = [
        Row(field.replace("_", " "), [cell(servo[field]) for servo in joints.values()])
        for field in next(iter(joints.values()))
    ]
    note = "In SI units. A ? marks what these motions do not identify: do not rely on its value."
    return [Summary("", list(joints), rows, note), *replay(result)]


def camera(result: Result) -> list[Summary]:
    cameras = result["cameras"].values()
    rows = [
        Row("Gain, RGB", [" ".join(f"{x:.2f}" for x in one["gain"]) for one in cameras]),
        Row("Offset, RGB", [" ".join(f"{x:+.2f}" for x in one["offset"]) for one in cameras]),
        Row(
            "Noise variance",
            [f"{c['shot_noise']:.2g} mean + {c['read_noise']:.2g}" for c in cameras],
        ),
        Row("Plate", ["yes" if one["plate"] else "no" for one in cameras]),
    ]
    return [Summary("", list(result["cameras"]), rows, "From the reference frames alone.")]
