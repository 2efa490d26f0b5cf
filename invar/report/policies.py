"""Policies' results as tables of text."""

from invar._utils.results import Result
from invar.report.metric_labels import PLAIN, Unit
from invar.report.summaries import Row, Summary

RATE = Unit(100, 0, "%")
FIGURES = {"success": ("Success", RATE), "coverage": ("Best coverage", PLAIN)}
MEASURES = {"val/coverage": "Best coverage", "val/success": "Success", "val/loss": "Held-out loss"}


def checkpoints(about: Result) -> Summary:
    columns = {"loss": "Loss"} | dict(reversed(MEASURES.items()))
    shown = [name for name in columns if name in about["checkpoints"][0]]
    rows = [
        Row(str(row["epoch"]), [f"{row[n]:.3f}" for n in shown]) for row in about["checkpoints"]
    ]
    note = f"Epoch {about['chosen']['epoch']} is kept."
    if about["epochs_to_90"]:
        note += f" 90% of the peak was reached after {about['epochs_to_90']:.0f} epochs."
    return Summary("Epoch", [columns[name] for name in shown], rows, note)


def rollout(result: Result) -> Summary:
    rows = [
        Row(title, [unit.write(result, n)]) for n, (title, unit) in FIGURES.items() if n in result
    ]
    note = f"{len(result['episodes'])} episodes, with 95% intervals."
    return Summary(result["task"], [result["inputs"]["condition"]], rows, note)


def benchmark(result: Result) -> list[Summary]:
    """The means, and then each task."""
    tables = [_means(result)]
    for task, results in result["tasks"].items():
        cells = next(iter(results.values()))["conditions"]
        for name, (title, unit) in FIGURES.items():
            if not all(name in cell for cell in cells.values()):
                continue
            rows = [
                Row(p, [*(unit.write(one["conditions"][c], name) for c in cells), _epochs(one)])
                for p, one in results.items()
            ]
            kind = "Wilson intervals" if name == "success" else "intervals"
            note = f"{_setup(result['settings'][task], results)} Brackets hold 95% {kind}."
            columns = [*cells, "Epochs to 90%, by seed"]
            tables.append(Summary(f"{task}: {title.lower()}", columns, rows, note))
    return tables


def _setup(settings: Result, results: Result) -> str:
    policy, first = next(iter(results.items()))
    training = settings[f"{policy} seed {first['seeds'][0]['seed']}"]
    playing = settings[next(iter(first["conditions"]))]
    demos = settings["demos"].get("episodes", "People's")
    return (
        f"{demos} demonstrations, at {training['size']} px. A cell has {playing['episodes']} "
        f"paired episodes of the {playing['split']} split."
    )


def _means(result: Result) -> Summary:
    conditions = list(next(iter(result["success"].values()), {}))
    rows = []
    for policy, rates in result["success"].items():
        figures = rates | {"intervals": result["intervals"][policy]}
        lost = result["lost"].get(policy)
        cells = [RATE.write(figures, condition) for condition in conditions]
        rows.append(Row(policy, [*cells, RATE.signed.write(lost, "all") if lost else ""]))
    for baseline, lead in result["invar_minus"].items():
        cells = [RATE.signed.write(lead, condition) for condition in conditions]
        rows.append(Row(f"invar minus {baseline}", [*cells, ""]))
    finished, planned = result["trials"].values()
    note = (
        f"Over {', '.join(result['tasks_in_means']) or 'no task'}. Brackets hold 95% intervals "
        "over episodes, in pairs for differences. They leave out the training seed."
    )
    note += " Only some tasks have the condition 'objects'." * ("objects" in conditions)
    note += f" Only {finished} of {planned} policies are finished." * (finished < planned)
    return Summary("Mean success", [*conditions, "Points lost to all"], rows, note)


def _epochs(figures: Result) -> str:
    reached = [seed["epochs_to_90"] for seed in figures["seeds"]]
    return ", ".join(f"{epochs:.0f}" if epochs else "n/a" for epochs in reached)
