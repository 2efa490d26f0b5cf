"""Results in a sentence. The gap's margins are rules of thumb, not backed by policies' success."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, TypedDict

from invar.metrics.controls import AUROC_MARGIN, failed_ood_control, failed_transfer_control
from invar.report.metric_labels import PLAIN, TIMES, MetricValues

if TYPE_CHECKING:
    from invar.eval.ood import OodResult
    from invar.eval.patch_matching import PatchMatchingResult
    from invar.eval.sysid.dynamics.replay import ReplayResult
    from invar.eval.transfer.evaluate import TransferResult

RELATIVE_ERROR_MARGIN = 0.35  # This is about twice what a head scores on renders.
LOSS_OVER_FLOOR_MARGIN = 0.5
SMALL_LOSS = 0.01  # A centimeter, or about a degree, is not a gap however low the floor is.
NO_LOSS = 1e-6  # A loss this small is rounding, and needs no interval.
MIN_CORRESPONDENCE = 0.15  # Below this, frames may look alike only because the encoder is blind.

Status = Literal["gap", "inconclusive", "close", "not measured"]
WORST_FIRST = ("gap", "inconclusive", "close")


class GapFinding(TypedDict):
    """Whether there is one kind of sim-to-real gap, and the evidence in words."""

    status: Status
    text: str


class GapVerdict(TypedDict):
    """The findings on appearance and on dynamics, and a summary of both."""

    summary: str
    appearance: GapFinding
    dynamics: GapFinding


def patch_matching(result: PatchMatchingResult) -> str:
    """Say how the encoder compares with its backbone."""
    removed = result["errors_removed"]
    interval = result["intervals"]["errors_removed"]
    if result["inputs"]["encoder"] == result["inputs"]["backbone"]:
        return "These are the backbone's own weights, so there is nothing to compare."
    if removed is None:
        return "The errors cannot be compared: the backbone made none, or has another patch size."
    if interval is None or interval[0] <= 0 <= interval[1]:
        return (
            f"The encoder matches {result['accuracy']:.0%} of patches and its backbone "
            f"{result['backbone']['accuracy']:.0%}, and the difference is inconclusive."
        )
    if removed < 0:
        return f"The encoder makes {-removed:.0%} more patch-matching errors than its backbone."
    return f"The encoder removes {removed:.0%} of the backbone's patch-matching errors."


def gap_verdict(
    ood: OodResult | None, replay: ReplayResult | None, transfer: TransferResult | None = None
) -> GapVerdict:
    """Judge both gaps.

    Transfer outranks the OOD probe, since frames that can be told apart may still serve a policy.
    """
    visual = _transfer(transfer) if transfer else appearance(ood)
    physical = dynamics(replay)
    statuses = {"appearance": visual["status"], "dynamics": physical["status"]}
    sentences = [transfer["verdict"]] if transfer else []
    for status, template, joiner in (
        ("gap", "There is a gap in {}.", " and in "),
        ("close", "No gap was found in {}.", " or "),
        ("inconclusive", "The evidence on {} is inconclusive.", " and "),
        ("not measured", "{} went unmeasured.", " and "),
    ):
        if names := [name for name in statuses if statuses[name] == status]:
            sentences.append(template.format(joiner.join(names)).capitalize())
    return {"summary": " ".join(sentences), "appearance": visual, "dynamics": physical}


def appearance(ood: OodResult | None) -> GapFinding:
    """The finding of the OOD probe's worst camera."""
    if ood is None:
        return _finding("not measured", "Give --real and --sim frames to measure it.")
    findings = [_camera(name, ood) for name in ood["cameras"]]
    return min(findings, key=lambda finding: WORST_FIRST.index(finding["status"]))


def dynamics(replay: ReplayResult | None) -> GapFinding:
    """There is a gap only if the replay loss is large both in itself and beside its floor."""
    if replay is None:
        return _finding("not measured", "Give --recording, with --robot or --mjcf, to measure it.")
    if reason := replay.get("unusable"):
        return _finding("not measured", str(reason))
    statuses = {
        _status(replay, "loss_over_floor", LOSS_OVER_FLOOR_MARGIN),
        _status(replay, "loss", SMALL_LOSS),
    }
    error = (
        f"The simulated tool strays from the real one by {1000 * replay['position_error']:.0f} mm "
        f"(loss {replay['loss']:.3f}, floor {replay['floor']:.3f})"
    )
    if "close" in statuses or replay["loss"] < NO_LOSS:
        return _finding("close", f"{error}.")
    if statuses == {"gap"}:
        worst = max(replay["joints"], key=lambda name: replay["joints"][name]["share"] or 0)
        advice = "Try `invar calibrate servos`."
        return _finding("gap", f"{error}, most of all through {worst}. {advice}")
    advice = "These motions leave it open which side of the margin that is, so record more."
    return _finding("inconclusive", f"{error}. {advice}")


def _camera(name: str, ood: OodResult) -> GapFinding:
    after = ood["cameras"][name]
    before = ood["backbone"]["cameras"][name]
    where = f" on camera {name}" if name else ""
    if reason := failed_ood_control(after):
        return _finding("inconclusive", f"A control failed{where}. {reason}")
    status = _status(after, "knn_auroc", AUROC_MARGIN)
    # Groups that do not overlap give the AUROC no interval, so the gap ratio's decides.
    if after["knn_auroc"] > AUROC_MARGIN and after["intervals"]["knn_auroc"] is None:
        ratio = after["gap_ratio"]  # It is None if real frames equal their references.
        is_farther = ratio is None or _status(after, "gap_ratio", 1) == "gap"
        status = "gap" if is_farther else "inconclusive"
    auroc = f"AUROC {after['knn_auroc']:.2f}{where}; the backbone's is {before['knn_auroc']:.2f}"
    if status == "gap":
        ratios = [TIMES.number(scores["gap_ratio"] or math.inf) for scores in (after, before)]
        calibrate = "" if ood["samples"][name]["calibrated"] else " Try `invar calibrate camera`."
        text = (
            f"The encoder tells simulated frames from real ones ({auroc}). Its gap ratio is "
            f"{ratios[0]}, and the backbone's {ratios[1]}. Match the camera's pose and the scene's "
            f"contents.{calibrate}"
        )
    elif status == "inconclusive":
        text = f"These episodes leave it open whether the frames differ ({auroc}). Add more."
    elif (after["correspondence"] or 0) < MIN_CORRESPONDENCE:
        status = "inconclusive"
        text = (
            f"Simulated and real frames look alike ({auroc}), but the encoder finds too little in "
            "real ones for that to count."
        )
    else:
        text = f"The encoder can hardly tell simulated frames from real ones ({auroc})."
    return _finding(status, text)


def _transfer(transfer: TransferResult) -> GapFinding:
    if reason := failed_transfer_control(transfer):
        return _finding("inconclusive", f"A control failed. {reason}")
    statuses = {name: _transfer_status(metrics) for name, metrics in transfer["cameras"].items()}
    worst, status = min(statuses.items(), key=lambda item: WORST_FIRST.index(item[1]))
    error = PLAIN.format(transfer["cameras"][worst], "relative_error")
    on_renders = PLAIN.number(transfer["cameras"][worst]["relative_error_on_renders"])
    text = f"On {worst}, the relative error is {error}, against {on_renders} on renders."
    advice = {
        "gap": " Try `invar adapt --twin`.",
        "inconclusive": " It is not clearly below the margin, nor above both it and the renders'.",
    }
    return _finding(status, text + advice.get(status, ""))


def _transfer_status(metrics: MetricValues) -> Status:
    """An error that the head also makes on renders is not a gap between them and real frames."""
    status = _status(metrics, "relative_error", RELATIVE_ERROR_MARGIN)
    over_renders = _status(metrics, "relative_error", metrics["relative_error_on_renders"])
    return "inconclusive" if status == "gap" and over_renders != "gap" else status


def _status(metrics: MetricValues, name: str, margin: float) -> Status:
    """Compare a metric's whole interval with its margin."""
    low, high = metrics["intervals"][name] or (-math.inf, math.inf)
    return "gap" if low > margin else "close" if high < margin else "inconclusive"


def _finding(status: Status, text: str) -> GapFinding:
    return {"status": status, "text": text}
