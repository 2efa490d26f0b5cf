"""The probes' controls. When one fails, the probe's metrics support no verdict."""

from collections.abc import Mapping
from typing import Any

AUROC_MARGIN = 0.7  # Above this, two groups of frames count as told apart.
MIN_AUROC = 0.4  # Below this, the supposed outliers are clearly the nearer to the reference.
SEPARATED_AUROC = 0.95  # A control with no interval fails from here on.
BLIND_RELATIVE_ERROR = 0.9  # A head with this error has hardly learned where the tool is.


def failed_ood_control(scores: Mapping[str, Any]) -> str | None:
    """Why one camera's scores from the OOD probe support no verdict, or None if they do."""
    control = scores.get("control_auroc")
    if control is not None:
        if bounds := scores["intervals"]["control_auroc"]:
            fails = not bounds[0] <= 0.5 <= bounds[1]
        else:
            fails = max(control, 1 - control) >= SEPARATED_AUROC
        if fails:
            return (
                f"Held-out real episodes are told apart from each other too (AUROC {control:.2f}), "
                "so the score may not be the simulator's doing. Give more episodes, all from one "
                "camera and one scene."
            )
    if (other_rig := scores.get("other_rig_auroc", 1)) < AUROC_MARGIN:
        return (
            f"The frames of --other-rig are not told apart from these (AUROC {other_rig:.2f}), so "
            "the probe may be blind to a gap. Check that they show another scene."
        )
    if scores["knn_auroc"] < MIN_AUROC:
        return (
            "Simulated frames lie nearer to the reference frames than real ones do (AUROC "
            f"{scores['knn_auroc']:.2f}, where 0.5 is chance). Check that the real episodes show "
            "one camera and one scene, and that --sim holds none of them."
        )
    return None


def failed_transfer_control(result: Mapping[str, Any]) -> str | None:
    """Why a result of the transfer probe supports no verdict, or None if it does."""
    for name, samples in result["samples"].items():
        if not samples["outlines_fit"]:
            return (
                f"The rendered outlines of {name} do not fit its real frames. Fit it with "
                "`invar calibrate pose`."
            )
        sides = result, result["backbone"]
        error = min(side["cameras"][name]["relative_error_on_renders"] for side in sides)
        if error >= BLIND_RELATIVE_ERROR:
            return (
                f"On {name}, neither network's head finds the tool even in renders (relative error "
                f"{error:.2f}). Name a larger site or body with --tool, or move the camera closer."
            )
    return None
