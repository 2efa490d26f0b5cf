"""An ablation study's answer, its chart, and its table with a row for each trial."""

import html
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from invar.report import charts, metric_labels
from invar.report.metric_labels import PERCENT, MetricLabel, MetricValues
from invar.report.summaries import SAMPLE_COUNTS, Row, Summary

if TYPE_CHECKING:
    from invar.workflows.ablation.table import StudyResult, TrialSummary

LABELS = metric_labels.REAL_TRANSFER | metric_labels.SEGMENTATION
HIDDEN_METRICS = ("davis_j", "davis_f", "gripper_error_blind")  # They are only in result.json.
TRIAL_COLUMNS = ["Steps", "Passes", "Errors removed", "Matching against its base"]
CHART = "table"


def answer(result: "StudyResult") -> str:
    """Name the best trial by the study's main metric, and say whether it beats the backbone."""
    backbone: MetricValues | None = result["backbone"]
    metric = _main_metric(result)
    trials: list[MetricValues] = [t for t in result["variants"] if t.get(metric) is not None]
    if not backbone or not trials:
        return "No variant has been scored yet."
    sign = -1 if metric == "relative_error" else 1
    best = max(trials, key=lambda trial: sign * trial[metric])
    title, unit, _ = LABELS[metric]
    scores = (
        f"{title}: '{best['title']}' does best, with {unit.quantity(best[metric])} against the "
        f"backbone's {unit.quantity(backbone[metric])}"
    )
    bounds = best["change"]["intervals"][metric]
    if not bounds or bounds[0] <= 0 <= bounds[1]:
        return f"{scores}, but that difference is inconclusive."
    if sign * bounds[0] < 0:
        return f"{scores}, so every variant is worse than the backbone."
    return f"{scores}, which is a clear gain."


def chart(result: "StudyResult") -> charts.Charts:
    """The backbone's and each trial's main metric, with its interval."""
    if not result["backbone"]:
        return {}
    metric = _main_metric(result)
    title, unit, _ = LABELS[metric]
    rows = [result["backbone"], *result["variants"]]
    names = ["backbone", *(trial["title"] for trial in result["variants"])]
    colors = [charts.BACKBONE_COLOR] + [charts.ACCENT] * len(result["variants"])
    figure = Figure(figsize=(5.5, 0.7 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    charts.bars(axes, names, rows, metric, unit.scale, colors)
    axes.set_title(
        f"{title}, {'lower' if metric == 'relative_error' else 'in %, higher'} is better"
    )
    return {CHART: figure}


def _main_metric(result: "StudyResult") -> str:
    """Transfer to real frames if there are sound twins, and else the segmentation probe."""
    backbone: MetricValues = result["backbone"] or {}
    if "relative_error" in backbone and result["twins_fit"]:
        return "relative_error"
    return "accuracy" if backbone.get("probe_iou") is None else "probe_iou"


def summary(result: "StudyResult") -> Summary:
    backbone = result["backbone"]
    if not backbone:
        return Summary("Variant", [], [], "The backbone has not been scored yet.")
    known = LABELS | metric_labels.parse_labels(result["labels"])
    labels = {}
    for name in backbone["intervals"]:
        metric, *dataset = name.split("/")
        if metric not in HIDDEN_METRICS:
            label = known[metric]
            labels[name] = label._replace(title=", ".join([label.title, *dataset]))
    cells = [label.unit.format(backbone, name) for name, label in labels.items()]
    rows = [Row("backbone", [""] * len(TRIAL_COLUMNS) + cells)]
    rows += [_row(trial, labels) for trial in result["variants"]]
    samples = " ".join(
        f"{name.capitalize()}: {SAMPLE_COUNTS[name.split('/')[0]].format(**counts)}."
        for name, counts in result["samples"].items()
    )
    note = (
        f"Each run is {result['inputs']['teraflops']:g} teraflops. Below each of the backbone's "
        "scores is every variant's change from it. Brackets hold 95% intervals over episodes, "
        f"which leave out the training seed. Only val splits are scored. {samples}"
    )
    return Summary("Variant", TRIAL_COLUMNS + [x.title for x in labels.values()], rows, note)


def _row(trial: "TrialSummary", labels: dict[str, MetricLabel]) -> Row:
    from_base = trial["change_from_base"]
    cells = [
        str(trial["steps"]),
        f"{trial['passes']:.1f}",
        PERCENT.format(trial, "errors_removed"),
        f"{trial['base']} {PERCENT.signed.format(from_base, 'accuracy')}" if from_base else "",
        *(label.unit.signed.format(trial["change"], name) for name, label in labels.items()),
    ]
    return Row(trial["title"], cells)


def markdown(result: "StudyResult") -> str:
    table = summary(result)
    lines = [[table.title, *table.columns], ["---"] * (1 + len(table.columns))]
    lines += [[row.title, *row.cells] for row in table.rows]
    escaped = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    backbone = html.escape(result["backbone_name"], quote=False)
    paragraphs = [
        f"**{answer(result)}**",
        f"Each variant is an encoder that was trained from the backbone <code>{backbone}</code>.",
        f"![The main metric of each variant]({CHART}.png)" if result["backbone"] else "",
        *(f"Warning: {html.escape(line, quote=False)}" for line in result["warnings"]),
        "\n".join(f"| {' | '.join(line)} |" for line in escaped),
        table.note,
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"
