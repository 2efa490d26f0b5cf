"""The gap page's verdict. Its margins are rules of thumb, and no policy's success backs them."""

import math
from typing import Any, NamedTuple

from invar._utils.results import Result
from invar.report.metric_labels import PLAIN, TIMES

RELATIVE_ERROR_MARGIN = 0.35  # about twice what a head scores on renders
AUROC_MARGIN = 0.7
LOSS_OVER_FLOOR_MARGIN = 0.5
SMALL_LOSS = 0.01  # a centimetre, or about a degree: no gap, however low the floor is
RETAINED_AT_LEAST = 0.15  # correspondence. Under it, frames may look alike for want of seeing.

GAP, CLOSE, INCONCLUSIVE, NOT_MEASURED = "gap", "close", "inconclusive", "not measured"


class GapFinding(NamedTuple):
    status: str
    text: str


def _side(figures: dict[str, Any], name: str, margin: float) -> str:
    low, high = figures["intervals"][name] or (-math.inf, math.inf)
    return GAP if low > margin else CLOSE if high < margin else INCONCLUSIVE


def appearance(ood: Result | None) -> GapFinding:
    if ood is None:
        return GapFinding(NOT_MEASURED, "Give --real and --sim frames to measure it.")
    findings = [_camera(name, ood) for name in ood["cameras"]]
    return min(findings, key=lambda finding: (GAP, INCONCLUSIVE, CLOSE).index(finding.status))


def _camera(name: str, ood: Result) -> GapFinding:
    figures, before = ood["cameras"][name], ood["backbone"]["cameras"][name]
    status, where = _side(figures, "knn_auroc", AUROC_MARGIN), f" on camera {name}" if name else ""
    auroc = f"AUROC {figures['knn_auroc']:.2f}{where}; the backbone's is {before['knn_auroc']:.2f}"
    if status == GAP:
        ratios = [TIMES.number(side["gap_ratio"] or math.inf) for side in (figures, before)]
        calibrate = "" if ood["samples"][name]["calibrated"] else " Try `invar calibrate camera`."
        return GapFinding(
            GAP,
            f"The encoder tells simulated frames from real ones ({auroc}). Its gap ratio is "
            f"{ratios[0]}, and the backbone's {ratios[1]}. Match the camera's pose and the scene's "
            f"contents.{calibrate}",
        )
    if status == INCONCLUSIVE:
        return GapFinding(status, f"The interval spans the margin ({auroc}). Add episodes.")
    if (figures["correspondence"] or 0) < RETAINED_AT_LEAST:
        return GapFinding(
            INCONCLUSIVE,
            f"Simulated and real frames look alike ({auroc}), but the encoder finds too little in "
            "real ones for that to count.",
        )
    return GapFinding(
        CLOSE, f"The encoder can hardly tell simulated frames from real ones ({auroc})."
    )


def on_twins(transfer: Result) -> GapFinding:
    """Transfer outranks the OOD probe, since frames that can be told apart may serve a policy."""
    if not all(view["outlines_fit"] for view in transfer["samples"].values()):
        return GapFinding(
            INCONCLUSIVE, "A twin's outlines do not fit its frames. Run `invar calibrate pose`."
        )
    sides = {
        name: _side(figures, "relative_error", RELATIVE_ERROR_MARGIN)
        for name, figures in transfer["cameras"].items()
    }
    worst = min(sides, key=lambda name: (GAP, INCONCLUSIVE, CLOSE).index(sides[name]))
    error = PLAIN.write(transfer["cameras"][worst], "relative_error")
    advice = {GAP: " Try `invar adapt --twin`.", INCONCLUSIVE: " The interval spans the margin."}
    return GapFinding(
        sides[worst], f"On {worst}, the relative error is {error}.{advice.get(sides[worst], '')}"
    )


def dynamics(replay: Result | None) -> GapFinding:
    if replay is None:
        return GapFinding(NOT_MEASURED, "Give --recording, with --robot or --mjcf, to measure it.")
    sides = {
        _side(replay, "loss_over_floor", LOSS_OVER_FLOOR_MARGIN),
        _side(replay, "loss", SMALL_LOSS),
    }
    miss = (
        f"The simulated tool strays from the real one by {1000 * replay['position_error']:.0f} mm "
        f"(loss {replay['loss']:.3f}, floor {replay['floor']:.3f})"
    )
    if CLOSE in sides:
        return GapFinding(CLOSE, f"{miss}.")
    if sides == {GAP}:
        worst = max(replay["joints"], key=lambda name: replay["joints"][name]["share"])
        return GapFinding(
            GAP, f"{miss}, most of all through {worst}. Try `invar calibrate servos`."
        )
    return GapFinding(
        INCONCLUSIVE, f"{miss}. The interval spans the margin, so record more motions."
    )


def verdict(
    ood: Result | None, replay: Result | None, transfer: Result | None = None
) -> dict[str, Any]:
    findings = {
        "appearance": on_twins(transfer) if transfer else appearance(ood),
        "dynamics": dynamics(replay),
    }

    def having(status: str, joiner: str = " and ") -> str:
        return joiner.join(name for name, found in findings.items() if found.status == status)

    sentences = [
        transfer["verdict"] if transfer else "",
        having(GAP) and f"There is a gap in {having(GAP, ' and in ')}.",
        having(CLOSE) and f"No gap was found in {having(CLOSE, ' or ')}.",
        having(INCONCLUSIVE) and f"The evidence on {having(INCONCLUSIVE)} is inconclusive.",
        having(NOT_MEASURED) and f"{having(NOT_MEASURED).capitalize()} went unmeasured.",
    ]
    summary = " ".join(filter(None, sentences))
    return {"summary": summary} | {name: found._asdict() for name, found in findings.items()}
