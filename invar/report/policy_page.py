"""The page of `invar policy benchmark`: tables, curves, and episodes side by side."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from invar._utils.results import Result
from invar.data.real import video
from invar.report import charts, figures, policies
from invar.report.template import write_page

COLOURS = {"invar": charts.ACCENT, "backbone": charts.INK, "backbone_dr": charts.WARM}
LABEL_HEIGHT, GAP = 22, 6  # px


class Film(NamedTuple):
    task: str
    condition: str
    episode: int
    takes: dict[str, tuple[Path, bool]]  # by policy: its video, and whether it succeeded


def write_policy_page(path: Path, result: Result, films: list[Film]) -> None:
    shown = [(film, _side_by_side(film, path.parent / "videos")) for film in films]
    with charts.styled():
        curves = {task: figures.chart(_curves(task, one)) for task, one in result["tasks"].items()}
    write_page(
        path,
        "policies.html",
        result=result,
        tables=policies.benchmark(result),
        curves=curves,
        films=[(film, f"videos/{file.name}") for film, file in shown],
    )


def _curves(task: str, results: Result) -> Figure:
    figure = Figure(figsize=(4.4, 2.9), layout="constrained")
    axes, measure = figure.subplots(), "val/loss"
    for policy, one in results.items():
        for index, seed in enumerate(one["seeds"]):
            rows = seed["checkpoints"]
            measure = next(name for name in policies.MEASURES if name in rows[0])
            points = [[row[name] for row in rows] for name in ("epoch", measure)]
            colour = COLOURS.get(policy, charts.BEFORE)
            axes.plot(*points, ".-", color=colour, label=None if index else policy, clip_on=False)
    axes.set(title=task, xlabel="epoch", ylabel=policies.MEASURES[measure], xlim=0)
    axes.set_ylim(0, None if measure == "val/loss" else 1)
    figure.legend(loc="outside lower center", ncols=4, columnspacing=1, handlelength=1.4)
    return figure


def _side_by_side(film: Film, folder: Path) -> Path:
    """A column for each policy. It is made again only when there is a new take."""
    takes = [(policy, source.stat().st_size) for policy, (source, _) in film.takes.items()]
    stem = f"{film.task}-{film.condition}-{film.episode}-"
    path = folder / f"{stem}{hashlib.sha256(str(takes).encode()).hexdigest()[:6]}.mp4"
    if not path.exists():
        older = list(folder.glob(f"{stem}*.mp4"))
        indexes = [video.index(source) for source, _ in film.takes.values()]
        length = max(one.count for one in indexes) + round(indexes[0].fps)  # a second to read it
        columns = [_column(name, *take, length) for name, take in film.takes.items()]
        with video.video_writer(path, indexes[0].fps) as add:
            for tiles in zip(*columns, strict=True):
                height = max(len(tile) for tile in tiles)
                pads = (((0, height - len(tile)), (0, GAP), (0, 0)) for tile in tiles)
                padded = [
                    np.pad(t, p, constant_values=255) for t, p in zip(tiles, pads, strict=True)
                ]
                add(np.hstack(padded))
        for file in older:
            file.unlink()
    return path


def _column(policy: str, source: Path, success: bool, length: int) -> Iterator[np.ndarray]:
    """Its cameras one above another, under its name. The last frame stays, with the outcome."""
    last, font = video.index(source).count - 1, ImageFont.load_default(14)
    numbers = np.minimum(np.arange(length), last).tolist()
    for number, frame in zip(numbers, video.read_frames(source, numbers), strict=True):
        side = len(frame)
        label = Image.new("RGB", (side, LABEL_HEIGHT), "white")
        outcome = (": done" if success else ": failed") * (number == last)
        ImageDraw.Draw(label).text((2, 3), policy + outcome, "black", font)
        yield np.vstack([np.asarray(label), *np.hsplit(frame, frame.shape[1] // side)])
