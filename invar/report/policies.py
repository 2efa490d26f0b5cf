"""The results of policy training, rollouts and the benchmark, as tables of text."""

from typing import TYPE_CHECKING

from invar.report.metric_labels import PLAIN, RATE
from invar.report.policy_verdict import benchmark_verdict
from invar.report.summaries import Row, Summary

if TYPE_CHECKING:
    from invar.policy.records import RolloutResult, TrainingSummary
    from invar.workflows.benchmark.scores import BenchmarkResult, PolicyScores, TaskSettings

METRICS = {"success": ("Success", RATE), "coverage": ("Best coverage", PLAIN)}
VAL_TITLES = {
    "val/coverage": "Best coverage",
    "val/success": "Success",
    "val/loss": "Held-out loss",
}


def checkpoints(training: "TrainingSummary") -> Summary:
    titles = {"loss": "Loss"} | dict(reversed(VAL_TITLES.items()))
    shown = [name for name in titles if name in training["checkpoints"][0]]
    rows = [Row(str(c["epoch"]), [f"{c[n]:.3f}" for n in shown]) for c in training["checkpoints"]]
    note = f"Epoch {training['chosen']['epoch']} is kept."
    if training["epochs_to_90"]:
        note += f" 90% of the peak was reached after {training['epochs_to_90']:.0f} epochs."
    return Summary("Epoch", [titles[name] for name in shown], rows, note)


def rollout(result: "RolloutResult") -> Summary:
    shown = [(name, *label) for name, label in METRICS.items() if name in result]
    rows = [Row(title, [unit.format(dict(result), name)]) for name, title, unit in shown]
    note = f"{len(result['episodes'])} episodes, with 95% intervals."
    return Summary(result["task"], [result["inputs"]["condition"]], rows, note)


def answer(result: "BenchmarkResult") -> str:
    """The benchmark's answer for the terminal, with its details indented below it."""
    verdict = benchmark_verdict(result)
    return "\n  ".join([verdict.answer, *verdict.details])


def benchmark(result: "BenchmarkResult") -> list[Summary]:
    """A table of the means over the tasks, and then one for each task and metric."""
    tables = [_means(result)]
    for task, by_policy in result["tasks"].items():
        conditions = next(iter(by_policy.values()))["conditions"]
        for name, (title, unit) in METRICS.items():
            if not all(name in scores for scores in conditions.values()):
                continue
            rows = []
            for policy, scores in by_policy.items():
                cells = [unit.format(scores["conditions"][c], name) for c in conditions]
                rows.append(Row(policy, [*cells, _epochs_by_seed(scores)]))
            kind = "Wilson intervals" if name == "success" else "intervals"
            note = (
                f"{_describe_task(result['settings'][task], by_policy)} Brackets hold 95% {kind}."
            )
            columns = [*conditions, "Epochs to 90%, by seed"]
            tables.append(Summary(f"{task}: {title.lower()}", columns, rows, note))
    return tables


def _describe_task(settings: "TaskSettings", by_policy: dict[str, "PolicyScores"]) -> str:
    policy, scores = next(iter(by_policy.items()))
    training = settings.get(f"{policy} seed {scores['seeds'][0]['seed']}", {})
    evaluation = settings.get(next(iter(scores["conditions"])), {})
    demos = settings.get("demos", {}).get("episodes") or "the given"
    size = f", at {training['size']} px" if training.get("size") else ""
    split = f" of the {evaluation['split']} split" if evaluation.get("split") else ""
    episodes = next(iter(scores["conditions"].values()))["episodes"]
    return f"Trained on {demos} demonstrations{size}. A cell has {episodes} paired episodes{split}."


def _means(result: "BenchmarkResult") -> Summary:
    conditions = list(next(iter(result["success"].values()), {}))
    rows = []
    for policy, rates in result["success"].items():
        scores = rates | {"intervals": result["intervals"][policy]}
        lost = result["lost"].get(policy)
        cells = [RATE.format(scores, condition) for condition in conditions]
        rows.append(Row(policy, [*cells, RATE.signed.format(lost, "all") if lost else ""]))
    for baseline, lead in result["invar_minus"].items():
        cells = [RATE.signed.format(lead, condition) for condition in conditions]
        rows.append(Row(f"invar minus {baseline}", [*cells, ""]))
    note = (
        f"Over {', '.join(result['tasks_in_means']) or 'no task'}. Brackets hold 95% intervals "
        "over episodes, in pairs for differences. They leave out the training seed."
    )
    if "objects" in conditions:
        note += " Only some tasks have the condition 'objects'."
    if not result["lost"]:
        rows = [row._replace(cells=row.cells[:-1]) for row in rows]
        return Summary("Mean success", conditions, rows, note)
    return Summary("Mean success", [*conditions, "Points lost to all"], rows, note)


def _epochs_by_seed(scores: "PolicyScores") -> str:
    reached = [seed["epochs_to_90"] for seed in scores["seeds"]]
    return ", ".join(f"{epochs:.0f}" if epochs else "n/a" for epochs in reached)
