"""The policy benchmark's answer in words: a sentence, and what qualifies it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from invar.report.metric_labels import RATE

if TYPE_CHECKING:
    from invar.workflows.benchmark.scores import BenchmarkResult

BLIND_SUCCESS = 0.25  # From this rate on, a task can be done without looking.
LEARNED_SUCCESS = 0.2  # Below this rate on clean frames, a policy has not learned the task.
POLICY_NAMES = {
    "invar": "the encoder",
    "backbone": "the backbone",
    "backbone_dr": "the backbone with domain randomization",
}
CONDITION_PHRASES = {
    "all": "under all shifts",
    "lighting": "under new lighting",
    "surfaces": "with new surfaces",
    "clutter": "in clutter",
    "objects": "with unseen objects",
    "clean": "on clean frames",
}


class BenchmarkVerdict(NamedTuple):
    """The answer in one sentence, and further sentences that support or qualify it."""

    answer: str
    details: list[str]


def benchmark_verdict(result: BenchmarkResult) -> BenchmarkVerdict:
    """Compare the encoder with its baselines, under the widest shift that was played."""
    success = result["success"]
    caveats = list(_caveats(result))
    if not result["tasks"]:
        return BenchmarkVerdict("No policy has finished yet.", [])
    if not success:
        return BenchmarkVerdict("The policies share no task, so they cannot be compared.", caveats)
    if reason := _failed_control(result):
        return BenchmarkVerdict(f"This says nothing about the encoder: {reason}.", caveats)
    played = list(next(iter(success.values())))
    condition = next((name for name in CONDITION_PHRASES if name in played), played[0])
    if result["invar_minus"]:
        answer, *details = (_compare(result, name, condition) for name in result["invar_minus"])
    else:
        rates = " and ".join(
            f"in {RATE.quantity(success[policy][condition])} of episodes on {name}"
            for policy, name in POLICY_NAMES.items()
            if policy in success
        )
        answer = f"{_phrase(condition).capitalize()}, policies succeed {rates}."
        details = ["The encoder was not run beside a baseline."]
    details += [
        f"From clean frames to all shifts, success on {name} goes from "
        f"{RATE.quantity(success[policy]['clean'])} to {RATE.quantity(success[policy]['all'])}."
        for policy, name in POLICY_NAMES.items()
        if policy in result["lost"]
    ]
    if played == ["clean"]:
        details.append("No change of appearance was played, so robustness went unmeasured.")
    if "blind" in success:
        rate = RATE.quantity(max(success["blind"].values()))
        details.append(f"The blind policy, a control, succeeds in {rate} of episodes.")
    else:
        details.append("No blind policy was run to show that the task needs the cameras.")
    return BenchmarkVerdict(answer, details + caveats)


def _failed_control(result: BenchmarkResult) -> str | None:
    """Why the success rates cannot tell encoders apart, if they cannot."""
    for task in result["tasks_in_means"]:
        if blind := result["tasks"][task].get("blind"):
            rate = max(scores["success"] for scores in blind["conditions"].values())
            if rate >= BLIND_SUCCESS:
                return f"on {task}, the blind policy succeeds in {RATE.quantity(rate)} of episodes"
    sighted = [max(rates.values()) for name, rates in result["success"].items() if name != "blind"]
    if not sighted:
        return "only the blind policy was run"
    if max(sighted) < LEARNED_SUCCESS:
        return f"no policy that uses the cameras succeeds in over {RATE.quantity(max(sighted))}"
    if result["invar_minus"] and result["inputs"]["encoder"] == result["inputs"]["backbone"]:
        return "it has the same weights as the backbone that it is compared with"
    return None


def _compare(result: BenchmarkResult, baseline: str, condition: str) -> str:
    name = POLICY_NAMES[baseline]
    after = RATE.quantity(result["success"]["invar"][condition])
    before = RATE.quantity(result["success"][baseline][condition])
    where = _phrase(condition)
    low, high = result["invar_minus"][baseline]["intervals"][condition] or (-1, 1)
    if low <= 0 <= high:
        return (
            f"{where.capitalize()}, policies succeed in {after} of episodes on the encoder and in "
            f"{before} on {name}, and the difference is inconclusive."
        )
    direction = "better" if low > 0 else "worse"
    return (
        f"{where.capitalize()}, policies do {direction} on the encoder than on {name}: they "
        f"succeed in {after} of episodes, against {before}."
    )


def _caveats(result: BenchmarkResult) -> Iterator[str]:
    trials = result["trials"]
    if trials["finished"] < trials["planned"]:
        yield f"Only {trials['finished']} of {trials['planned']} policies are finished."
    if left_out := [task for task in result["tasks"] if task not in result["tasks_in_means"]]:
        yield f"The means leave out {', '.join(left_out)}, which not every policy has run."


def _phrase(condition: str) -> str:
    return CONDITION_PHRASES.get(condition, f"under the condition {condition}")
