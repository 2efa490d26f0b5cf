"""The table of a study: a row for each trial."""

from invar._utils.results import Result
from invar.report import metric_labels
from invar.report.metric_labels import PERCENT, MetricLabel
from invar.report.summaries import SAMPLED, Row, Summary

READS = metric_labels.REAL_TRANSFER | metric_labels.TRANSFER | metric_labels.RETENTION
DETAILS = ("davis_j", "davis_f", "gripper_error_blind")  # left to result.json


def summary(result: Result) -> Summary:
    if not (backbone := result["backbone"]):
        return Summary("Variant", [], [], "The backbone has not been scored yet.")
    columns = {
        name: read._replace(title=", ".join([read.title, *name.split("/")[1:]]))
        for name in backbone["intervals"]
        if (kind := name.split("/")[0]) not in DETAILS and (read := READS[kind])
    }
    rows = [
        Row("backbone", ["", "", "", "", *(r.unit.write(backbone, n) for n, r in columns.items())])
    ]
    rows += [_row(trial, columns) for trial in result["variants"]]
    titles = ["Steps", "Passes", "Errors removed", "Matching against its base"]
    counts = " ".join(
        f"{name.capitalize()}: {SAMPLED[name.split('/')[0]].format(**counts)}."
        for name, counts in result["samples"].items()
    )
    note = (
        f"Each run is {result['inputs']['teraflops']:g} teraflops. Under a figure of the "
        "backbone's stands each variant's change from it. Brackets hold 95% intervals over "
        f"episodes, which leave out the training seed. Val only. {counts}"
    )
    return Summary("Variant", titles + [read.title for read in columns.values()], rows, note)


def _row(trial: Result, columns: dict[str, MetricLabel]) -> Row:
    from_base = trial["change_from_base"]
    return Row(
        trial["title"],
        [
            str(trial["steps"]),
            f"{trial['passes']:.1f}",
            PERCENT.write(trial, "errors_removed"),
            f"{trial['base']} {PERCENT.signed.write(from_base, 'accuracy')}" if from_base else "",
            *(read.unit.signed.write(trial["change"], name) for name, read in columns.items()),
        ],
    )


def markdown(result: Result) -> str:
    table = summary(result)
    lines = [[table.title, *table.columns], ["---"] * (1 + len(table.columns))]
    lines += [[row.title, *row.cells] for row in table.rows]
    escaped = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped) + f"\n{table.note}\n"
