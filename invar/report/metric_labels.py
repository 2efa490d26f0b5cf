"""Every metric that a probe reports: its title, its meaning, and how it is formatted."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

MetricValues = Mapping[str, Any]  # Any part of a result that has values by name and "intervals".

MAX_DIGITS = 8


class Unit(NamedTuple):
    """A format for numbers: the factor from SI units, the decimal places, and a suffix."""

    scale: float
    digits: int
    suffix: str = ""
    sign: str = ""

    def number(self, value: float) -> str:
        return f"{value * self.scale:{self.sign}.{self.digits}f}"

    def quantity(self, value: float | None) -> str:
        return "n/a" if value is None else self.number(value) + self.suffix

    def interval(self, bounds: Sequence[float] | None) -> str:
        """Format bounds, with more digits if they would otherwise read as one certain value."""
        if not bounds:
            return "no interval"
        digits = self.digits
        while digits < MAX_DIGITS and len({round(x * self.scale, digits) for x in bounds}) == 1:
            digits += 1
        return " to ".join(map(self._replace(digits=digits).number, bounds))

    def format(self, metrics: MetricValues, name: str) -> str:
        """Format one metric with its interval, as in "12.5% (10.1 to 14.9)"."""
        text = self.quantity(metrics.get(name))
        bounds = metrics["intervals"].get(name)
        return f"{text} ({self.interval(bounds)})" if bounds and text != "n/a" else text

    @property
    def signed(self) -> "Unit":
        """The unit for a change. Percentages become points."""
        return self._replace(sign="+", suffix="" if self.suffix == "%" else self.suffix)


PLAIN = Unit(1, 2)
FINE = Unit(1, 4)
TIMES = Unit(1, 1)
PERCENT = Unit(100, 1, "%")
RATE = Unit(100, 0, "%")
CM = Unit(100, 1, " cm")
MM = Unit(1000, 1, " mm")
DEGREES = Unit(180 / math.pi, 2, "°")


class MetricLabel(NamedTuple):
    """How a metric is presented in tables and charts."""

    title: str
    unit: Unit
    meaning: str


def _labels(**rows: tuple[str, Unit, str]) -> dict[str, MetricLabel]:
    return {name: MetricLabel(*row) for name, row in rows.items()}


def parse_labels(stored: Mapping[str, Sequence[str]]) -> dict[str, MetricLabel]:
    """Read labels as a retention probe gives them: a title, a unit's name and a meaning."""
    units = {"PERCENT": PERCENT, "CM": CM, "PLAIN": PLAIN}
    return {
        name: MetricLabel(title, units[unit], meaning)
        for name, (title, unit, meaning) in stored.items()
    }


PATCH_MATCHING = _labels(
    accuracy=(
        "Patch matching",
        PERCENT,
        "The share of robot and object patches that are matched in a shifted window of the "
        "randomized view, where position cannot help.",
    ),
    aligned=("Aligned, all patches", PERCENT, "The same search, unshifted. Position helps here."),
    other_state=(
        "Control: another state",
        PERCENT,
        "The aligned search in the frame of another state, which shows what position alone earns.",
    ),
)

OOD = _labels(
    knn_auroc=(
        "5-NN AUROC",
        PLAIN,
        "How well distance to the nearest real frames tells sim from real. 0.5 is chance.",
    ),
    centroid_auroc=("Centroid AUROC", PLAIN, "The AUROC of distance to the mean real frame."),
    gap_ratio=("Gap ratio", TIMES, "Sim's mean distance over held-out real frames'. 1 is best."),
    control_auroc=("Control: real against real", PLAIN, "The AUROC between two held-out sets."),
    other_rig_auroc=("Control: another rig", PLAIN, "The AUROC of another real scene."),
    sim_homogeneity=("Sim std/mean", PLAIN, "Near 0, all sim frames are equally far from real."),
    real_homogeneity=("Real std/mean", PLAIN, "The same ratio for the held-out real frames."),
    drawn_auroc=("AUROC, randomized", PLAIN, "The AUROC of the sim frames' randomized views."),
    sensitivity=(
        "Sensitivity to appearance",
        PLAIN,
        "How far a new appearance moves a frame, over how far a new state does. Lower is better.",
    ),
    correspondence=(
        "Retained: correspondence",
        PERCENT,
        "The share of real patches that are matched in an augmented copy. Blind features score 0.",
    ),
)

SEGMENTATION = _labels(
    accuracy=PATCH_MATCHING["accuracy"],
    probe_iou=("Probe IoU", PERCENT, "A probe fitted on clean views is scored on randomized ones."),
)

REAL_TRANSFER = _labels(
    relative_error=(
        "Relative error",
        PLAIN,
        "A policy head's error on real frames over a blind guess's. 1 is no better than blind.",
    ),
    tool_error=("Tool error", CM, "The policy head's error in the tool's position."),
    keypoint=("Keypoint", PERCENT, "The share of tools that a linear probe finds to two patches."),
    iou=("Mask IoU", PERCENT, "The overlap of a linear probe's foreground with the render's."),
    relative_error_on_renders=(
        "Relative error on renders",
        PLAIN,
        "The same head's relative error on renders of the same states.",
    ),
    tool_error_blind=("Tool error, blind", CM, "The error of always guessing the mean position."),
)

REPLAY = _labels(
    loss=("Replay loss", FINE, "The tool's error in meters, plus half of its error in radians."),
    floor=("Floor", FINE, "The loss of taking each command as the next position."),
    loss_over_floor=("Loss over floor", PLAIN, "Below 1, the model beats that baseline."),
    position_error=("Position error", MM, "The distance between the real and simulated tools."),
    rotation_error=("Rotation error", DEGREES, "The angle between the real and simulated tools."),
)
