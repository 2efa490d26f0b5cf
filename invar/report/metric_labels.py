"""Every figure that a probe reports: its name, its meaning, and how it is written."""

import math
from typing import Any, NamedTuple


class Unit(NamedTuple):
    scale: float
    digits: int
    suffix: str = ""
    sign: str = ""

    def number(self, value: float) -> str:
        return f"{value * self.scale:{self.sign}.{self.digits}f}"

    def write(self, figures: dict[str, Any], name: str) -> str:
        """The value and its interval."""
        value, interval = figures.get(name), figures["intervals"].get(name)
        if value is None:
            return "n/a"
        span = f" ({' to '.join(map(self.number, interval))})" if interval else ""
        return f"{self.number(value)}{self.suffix}{span}"

    @property
    def signed(self) -> "Unit":
        return self._replace(sign="+", suffix="" if self.suffix == "%" else self.suffix)


PLAIN, FINE, TIMES = Unit(1, 2), Unit(1, 4), Unit(1, 1)
PERCENT, CM, MM = Unit(100, 1, "%"), Unit(100, 1, " cm"), Unit(1000, 1, " mm")
DEGREES = Unit(180 / math.pi, 2, "°")


class MetricLabel(NamedTuple):
    title: str
    unit: Unit
    meaning: str


OOD = {
    "knn_auroc": MetricLabel(
        "5-NN AUROC",
        PLAIN,
        "How well distance to the nearest real frames tells sim from real. 0.5 is not at all.",
    ),
    "centroid_auroc": MetricLabel("Centroid AUROC", PLAIN, "The same, by distance to their mean."),
    "gap_ratio": MetricLabel(
        "Gap ratio", TIMES, "How many times farther sim lies than held-out real frames. 1 is best."
    ),
    "control_auroc": MetricLabel(
        "Control: real against real", PLAIN, "The 5-NN AUROC between two held-out real sets."
    ),
    "other_rig_auroc": MetricLabel(
        "Control: another rig", PLAIN, "The same for another real scene."
    ),
    "sim_homogeneity": MetricLabel(
        "Sim std/mean", PLAIN, "Near 0, every sim frame is equally strange."
    ),
    "real_homogeneity": MetricLabel(
        "Real std/mean", PLAIN, "The same for the held-out real frames."
    ),
    "drawn_auroc": MetricLabel(
        "AUROC, appearance drawn", PLAIN, "The 5-NN AUROC of the sim frames in other appearances."
    ),
    "sensitivity": MetricLabel(
        "Sensitivity to appearance",
        PLAIN,
        "How far a new appearance moves a frame, over how far a new state does. Lower is better.",
    ),
    "correspondence": MetricLabel(
        "Retained: correspondence",
        PERCENT,
        "Real patches found again in an altered copy. An encoder that sees nothing scores 0.",
    ),
}

TRANSFER = {
    "accuracy": MetricLabel(
        "Patch matching", PERCENT, "Of robot and object patches, across windows."
    ),
    "probe_iou": MetricLabel(
        "Probe IoU", PERCENT, "Fitted on clean frames, and tried on randomized."
    ),
}

REAL_TRANSFER = {
    "relative_error": MetricLabel(
        "Relative error",
        PLAIN,
        "A policy head's error on real frames over a blind guess's. 1 is no better than blind.",
    ),
    "tool_error": MetricLabel("Tool error", CM, "The head's error in the tool's position."),
    "keypoint": MetricLabel(
        "Keypoint", PERCENT, "Tools that a linear probe finds within two patches."
    ),
    "iou": MetricLabel("Mask IoU", PERCENT, "A linear probe's foreground against the render's."),
    "relative_error_on_renders": MetricLabel(
        "Relative error on renders", PLAIN, "The same head on renders of the same states."
    ),
    "tool_error_blind": MetricLabel(
        "Tool error, blind", CM, "Of always guessing the mean position."
    ),
}

RETENTION = {
    "knn_accuracy": MetricLabel("Classes, k-NN", PERCENT, "Top-1 accuracy, by 20 neighbours."),
    "linear_accuracy": MetricLabel("Classes, linear", PERCENT, "Top-1 accuracy of a linear probe."),
    "depth_rmse": MetricLabel("Depth RMSE", CM, "Of a linear probe on patches. Lower is better."),
    "depth_delta1": MetricLabel("Depth δ1", PERCENT, "Pixels within a factor of 1.25."),
    "davis_jf": MetricLabel(
        "Propagation J&F", PERCENT, "A mask carried through a video by features."
    ),
    "davis_j": MetricLabel("Propagation J", PERCENT, "The overlap alone."),
    "davis_f": MetricLabel("Propagation F", PERCENT, "The outline alone."),
    "gripper_error": MetricLabel("Gripper error", CM, "Its position, read from left-out episodes."),
    "gripper_error_relit": MetricLabel("Gripper error, relit", CM, "The same probe, in dim light."),
    "gripper_error_blind": MetricLabel(
        "Gripper error, blind", CM, "Of guessing the mean position."
    ),
    "correspondence": MetricLabel(
        "Correspondence", PERCENT, "Patches found again in a warped, recoloured copy."
    ),
}

REPLAY = {
    "loss": MetricLabel(
        "Replay loss", FINE, "The tool's error in metres, plus half of it in radians."
    ),
    "floor": MetricLabel("Floor", FINE, "The loss of taking each command as the next position."),
    "loss_over_floor": MetricLabel(
        "Loss over floor", PLAIN, "Under 1, the model knows more than that."
    ),
    "position_error": MetricLabel("Position error", MM, "At the tool frame."),
    "rotation_error": MetricLabel("Rotation error", DEGREES, "At the tool frame."),
}
