"""The table of an ablation study, with a row for each trial."""

from typing import TYPE_CHECKING

from invar._utils.results import Result
from invar.report import metric_labels
from invar.report.metric_labels import PERCENT, MetricLabel
from invar.report.summaries import SAMPLE_COUNTS, Row, Summary

if TYPE_CHECKING:
    from invar.workflows.ablation.table import StudyResult

LABELS = metric_labels.REAL_TRANSFER | metric_labels.SEGMENTATION | metric_labels.RETENTION
HIDDEN_METRICS = ("davis_j", "davis_f", "gripper_error_blind")  # They are only in result.json.
TRIAL_COLUMNS = ["Steps", "Passes", "Errors removed", "Matching against its base"]


def summary(result: "StudyResult") -> Summary:
    backbone = result["backbone"]
    if not backbone:
        return Summary("Variant", [], [], "The backbone has not been scored yet.")
    labels = {}
    for name in backbone["intervals"]:
        metric, *dataset = name.split("/")
        if metric not in HIDDEN_METRICS:
            label = LABELS[metric]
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


def _row(trial: Result, labels: dict[str, MetricLabel]) -> Row:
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
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped) + f"\n{table.note}\n"
