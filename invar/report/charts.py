"""A chart of each probe's result, drawn from the result alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from invar._utils.files import Record, atomic
from invar.report import metric_labels
from invar.report.metric_labels import MetricLabel, MetricValues

if TYPE_CHECKING:
    from invar.eval.ood import OodResult, OodScores
    from invar.eval.patch_matching import PatchMatchingResult
    from invar.eval.retention import RetentionResult
    from invar.eval.sysid.dynamics.replay import ReplayResult

INK = "#5b6472"
ACCENT = "#0b7a75"
BACKBONE_COLOR = "#a6aebb"
WARM = "#d9772b"
STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    "axes.edgecolor": "#c9ced6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # Names come from users' files, and may hold a $.
}
MAX_COLUMNS = 4

Charts = dict[str, Figure]


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE):
        yield


def save(draw: Callable[[Record], Charts], result: Record, folder: Path) -> None:
    """Write each chart that `draw` makes of the result as a PNG."""
    with styled():
        for name, figure in draw(result).items():
            with atomic(folder / f"{name}.png") as partial:
                figure.savefig(partial, format="png", dpi=130)


def patch_matching(result: PatchMatchingResult) -> Charts:
    return {"patch-matching": _beside_backbone(metric_labels.PATCH_MATCHING, result)}


def retention(result: RetentionResult) -> Charts:
    labels = metric_labels.parse_labels(result["labels"])
    return {"retention": _beside_backbone(labels, result)}


def ood(result: OodResult) -> Charts:
    """Histograms of the real and simulated frames' k-NN distances, by camera and model."""
    figure, grid = _grid(len(result["cameras"]), 2, (4.6, 2.3))
    models: dict[str, OodScores] = {"Backbone": result["backbone"], "Encoder": result}
    for row, camera in zip(grid, result["cameras"], strict=True):
        for axes, (label, model) in zip(row, models.items(), strict=True):
            metrics = model["cameras"][camera]
            real = np.clip(metrics["scores"]["held_out"], 1e-5, None)
            sim = np.clip(metrics["scores"]["sim"], 1e-5, None)
            bins = np.geomspace(0.9 * min(*real, *sim), 1.1 * max(*real, *sim), 45)
            axes.hist(real, bins, color=ACCENT, alpha=0.75, label="real, held out")
            axes.hist(sim, bins, color=WARM, alpha=0.75, label="simulated")
            title = f"{label}, camera {camera}" if camera else label
            axes.set(title=f"{title}: AUROC {metrics['knn_auroc']:.2f}", xscale="log")
            axes.set(xlabel="distance to the 5 nearest reference frames", ylabel="frames")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_major_locator(
                LogLocator(subs=(1, 2, 5) if bins[-1] < 100 * bins[0] else (1,))
            )
            axes.minorticks_off()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return {"ood": figure}


def replay(result: ReplayResult) -> Charts:
    """Each joint's share of the error and its offset, and the trajectory of the worst motion."""
    joints = result["joints"]
    trace = result["trace"]
    shares, ((left, right),) = _grid(1, 2, (4.6, 0.9 + 0.28 * len(joints)))
    scales = np.array([180 / math.pi if j["unit"] == "rad" else 1000 for j in joints.values()])
    bars(left, list(joints), list(joints.values()), "share", 100, ACCENT)
    bars(right, list(joints), list(joints.values()), "offset", scales, WARM)
    left.set(title="Share of the error (%)")
    right.set(title="Real minus simulated (degrees, or mm)")
    right.axvline(0, color=INK, linewidth=0.8)

    motion, grid = _grid(len(joints), 1, (9.2, 1.15))
    lines = [
        ("command", trace["command"], BACKBONE_COLOR, "--"),
        ("real", trace["real"], ACCENT, "-"),
        ("simulated", trace["simulated"], WARM, "-"),
    ]
    for index, ((axes,), name) in enumerate(zip(grid, joints, strict=True)):
        for label, series, color, dashes in lines:
            values = np.multiply(series[index], scales[index])
            axes.plot(trace["time"], values, dashes, color=color, linewidth=1.1, label=label)
        axes.set_title(name, loc="left", pad=2, fontsize=9)
        axes.label_outer()
    grid[-1, 0].set_xlabel(f"seconds into {trace['motion']}, the worst motion (degrees, or mm)")
    motion.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return {"joints": shares, "motion": motion}


def _grid(rows: int, columns: int, cell: tuple[float, float]) -> tuple[Figure, Any]:
    figure = Figure(figsize=(cell[0] * columns, cell[1] * rows + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _beside_backbone(
    labels: dict[str, MetricLabel], result: PatchMatchingResult | RetentionResult
) -> Figure:
    """A panel for each metric, with one bar for the backbone and one for the encoder."""
    rows = math.ceil(len(labels) / MAX_COLUMNS)
    figure, grid = _grid(rows, min(len(labels), MAX_COLUMNS), (2.9, 1.2))
    scores = result["backbone"], result
    for axes, (metric, label) in zip(grid.flat, labels.items(), strict=False):
        bars(
            axes,
            ["Backbone", "Encoder"],
            scores,
            metric,
            label.unit.scale,
            [BACKBONE_COLOR, ACCENT],
        )
        axes.set_title(f"{label.title} ({label.unit.suffix.strip()})")
    for axes in grid.flat[len(labels) :]:
        axes.remove()
    return figure


def bars(
    axes: Axes, names: list[str], rows: Sequence[MetricValues], metric: str, scale: Any, color: Any
) -> None:
    """Draw one metric of each row as a bar, with its interval."""
    values = np.array([row[metric] for row in rows], float) * scale
    low, high = np.array([row["intervals"][metric] or (None, None) for row in rows], float).T
    axes.barh(names, values, 0.6, color=color)
    axes.hlines(range(len(rows)), low * scale, high * scale, color="#1c222b", linewidth=1.2)
    axes.invert_yaxis()
