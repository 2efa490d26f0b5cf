"""A chart of each probe's result, drawn from the result alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from invar._utils.files import atomic
from invar._utils.results import Result
from invar.report import metric_labels, wording
from invar.report.metric_labels import MetricLabel

INK, ACCENT, BEFORE, WARM = "#5b6472", "#0b7a75", "#a6aebb", "#d9772b"
STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    "axes.edgecolor": "#c9ced6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # names come from users' files
}
BARS_ACROSS = 4

Charts = dict[str, Figure]


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE):
        yield


def save(draw: Callable[[Result], Charts], result: Result, folder: Path) -> None:
    with styled():
        for name, figure in draw(result).items():
            with atomic(folder / f"{name}.png") as partial:
                figure.savefig(partial, format="png", dpi=130)


def patch_matching(result: Result) -> Charts:
    table = {
        name: MetricLabel(title, metric_labels.PERCENT, "")
        for name, (title, _) in wording.READS.items()
    }
    return {"patch-matching": _beside_backbone(table, result)}


def retention(result: Result) -> Charts:
    table = {name: read for name, read in metric_labels.RETENTION.items() if name in result}
    return {"retention": _beside_backbone(table, result)}


def ood(result: Result) -> Charts:
    figure, grid = _grid(len(result["cameras"]), 2, (4.6, 2.3))
    for row, camera in zip(grid, result["cameras"], strict=True):
        for axes, (label, side) in zip(row, _sides(result), strict=True):
            figures = side["cameras"][camera]
            real, sim = (
                np.clip(figures["scores"][name], 1e-5, None) for name in ("held_out", "sim")
            )
            bins = np.geomspace(0.9 * min(*real, *sim), 1.1 * max(*real, *sim), 45)
            axes.hist(real, bins, color=ACCENT, alpha=0.75, label="real, held out")
            axes.hist(sim, bins, color=WARM, alpha=0.75, label="simulated")
            title = ", ".join(filter(None, (label, camera and f"camera {camera}")))
            axes.set(title=f"{title}: AUROC {figures['knn_auroc']:.2f}", xscale="log")
            axes.set(xlabel="distance to the 5 nearest reference frames", ylabel="frames")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.minorticks_off()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return {"ood": figure}


def replay(result: Result) -> Charts:
    joints, trace = result["joints"], result["trace"]
    shares, ((left, right),) = _grid(1, 2, (4.6, 0.9 + 0.28 * len(joints)))
    scales = np.array([180 / math.pi if one["unit"] == "rad" else 1000 for one in joints.values()])
    _bars(left, list(joints), list(joints.values()), "share", 100, ACCENT)
    _bars(right, list(joints), list(joints.values()), "offset", scales, WARM)
    left.set(title="Share of the error (%)")
    right.set(title="Real minus simulated (degrees, or mm)")
    right.axvline(0, color=INK, linewidth=0.8)

    motion, grid = _grid(len(joints), 1, (9.2, 1.15))
    lines = {"command": (BEFORE, "--"), "real": (ACCENT, "-"), "simulated": (WARM, "-")}
    for index, ((axes,), name) in enumerate(zip(grid, joints, strict=True)):
        for label, (colour, dashes) in lines.items():
            values = np.multiply(trace[label][index], scales[index])
            axes.plot(trace["time"], values, dashes, color=colour, linewidth=1.1, label=label)
        axes.set_title(name, loc="left", pad=2, fontsize=9)
        axes.label_outer()
    grid[-1, 0].set_xlabel(f"seconds into {trace['motion']}, the worst motion (degrees, or mm)")
    motion.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return {"joints": shares, "motion": motion}


def _sides(result: Result) -> list[tuple[str, Result]]:
    return [("Backbone", result["backbone"]), ("Encoder", result)]


def _grid(rows: int, columns: int, cell: tuple[float, float]) -> tuple[Figure, Any]:
    figure = Figure(figsize=(cell[0] * columns, cell[1] * rows + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _beside_backbone(table: dict[str, MetricLabel], result: Result) -> Figure:
    figure, grid = _grid(-(-len(table) // BARS_ACROSS), min(len(table), BARS_ACROSS), (2.9, 1.2))
    labels, sides = zip(*_sides(result), strict=True)
    for axes, (name, read) in zip(grid.flat, table.items(), strict=False):
        _bars(axes, labels, sides, name, read.unit.scale, [BEFORE, ACCENT])
        axes.set_title(f"{read.title} ({read.unit.suffix.strip()})")
    for axes in grid.flat[len(table) :]:
        axes.remove()
    return figure


def _bars(
    axes: Any, labels: Sequence[str], sides: Sequence[Result], name: str, scale: Any, colour: Any
) -> None:
    """A bar for each of `sides`, with its interval."""
    values = np.array([side[name] for side in sides], float) * scale
    spans = np.array([side["intervals"][name] or (None, None) for side in sides], float).T * scale
    axes.barh(labels, values, 0.6, color=colour)
    axes.hlines(range(len(sides)), *spans, color="#1c222b", linewidth=1.2)
    axes.invert_yaxis()
