"""The page of `invar policy benchmark`: its answer, tables, learning curves and videos."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from invar._utils.files import sha256
from invar.data.real import video
from invar.report import charts, data_uris, policies
from invar.report.metric_labels import RATE
from invar.report.policy_verdict import benchmark_verdict
from invar.report.template import write_page

if TYPE_CHECKING:
    from invar.workflows.benchmark.scores import BenchmarkResult, PolicyScores

COLORS = {"invar": charts.ACCENT, "backbone": charts.INK, "backbone_dr": charts.WARM}
DESCRIPTIONS = {
    "invar": "Trained on the encoder's frozen features of clean frames.",
    "backbone": "Trained on the backbone's frozen features of clean frames.",
    "backbone_dr": "Trained on the backbone's frozen features of clean and randomized frames.",
    "blind": "A control that sees no camera, only proprioception.",
}
WIDE_FRAME = 1.5  # Videos that are this much wider than high are laid out two to a row.
LABEL_HEIGHT = 22  # px
GAP = 6  # px


class EpisodeVideos(NamedTuple):
    """The videos of one evaluation episode, as each policy ran it."""

    task: str
    condition: str
    number: int
    by_policy: dict[str, tuple[Path, bool]]  # its video, and whether it succeeded


def write_policy_page(path: Path, result: "BenchmarkResult", episodes: list[EpisodeVideos]) -> None:
    videos = [(e, _side_by_side(e, path.parent / "videos").name) for e in episodes]
    with charts.styled():
        curves = {t: data_uris.chart(_learning_curves(t, s)) for t, s in result["tasks"].items()}
        success = result["success"] and data_uris.chart(_success_bars(result))
    trained = dict.fromkeys(name for by_policy in result["tasks"].values() for name in by_policy)
    write_page(
        path,
        "policies.html",
        result=result,
        verdict=benchmark_verdict(result),
        success=success,
        policies={name: DESCRIPTIONS.get(name, "") for name in trained},
        tables=policies.benchmark(result),
        curves=curves,
        videos=videos,
    )


def _success_bars(result: "BenchmarkResult") -> Figure:
    """A group of bars for each condition, with a bar and its interval for each policy."""
    success = result["success"]
    conditions = list(next(iter(success.values())))
    step = 1 / (len(success) + 1)
    figure = Figure(figsize=(5, 0.9 + 0.19 * len(conditions) / step), layout="constrained")
    axes = figure.subplots()
    for index, (policy, rates) in enumerate(success.items()):
        places = np.arange(len(conditions)) + step * (index - (len(success) - 1) / 2)
        values = [rates[name] for name in conditions]
        low, high = np.transpose([result["intervals"][policy][name] for name in conditions])
        color = COLORS.get(policy, charts.BACKBONE_COLOR)
        axes.barh(places, values, 0.85 * step, color=color, label=policy)
        axes.hlines(places, low, high, color="#1c222b", linewidth=1)
        for place, value in zip(places, values, strict=True):
            axes.text(1.13, place, RATE.quantity(value), ha="right", va="center")
    axes.set(xlim=(0, 1), xlabel="successful episodes, with 95% intervals")
    axes.set_yticks(range(len(conditions)), conditions)
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handlelength=1.4)
    return figure


def _learning_curves(task: str, by_policy: dict[str, "PolicyScores"]) -> Figure:
    figure = Figure(figsize=(4.4, 2.9), layout="constrained")
    axes = figure.subplots()
    metric = "val/loss"
    for policy, scores in by_policy.items():
        for index, seed in enumerate(scores["seeds"]):
            rows = seed["checkpoints"]
            metric = next(name for name in policies.VAL_TITLES if name in rows[0])
            points = [[row[name] for row in rows] for name in ("epoch", metric)]
            color = COLORS.get(policy, charts.BACKBONE_COLOR)
            axes.plot(*points, ".-", color=color, label=None if index else policy, clip_on=False)
    axes.set(title=task, xlabel="epoch", ylabel=policies.VAL_TITLES[metric], xlim=0)
    axes.set_ylim(0, None if metric == "val/loss" else 1)
    figure.legend(loc="outside lower center", ncols=4, columnspacing=1, handlelength=1.4)
    return figure


def _side_by_side(episode: EpisodeVideos, folder: Path) -> Path:
    """A video with a tile for each policy. It is kept while it is whole and its sources are too.

    Its name holds a hash of the sources, and then one of its own content.
    """
    sources = [(name, sha256(file), done) for name, (file, done) in episode.by_policy.items()]
    task = re.sub(r"\W", "_", episode.task)[:60]  # An environment's name may hold / and :.
    stem = f"{task}-{episode.condition}-{episode.number}-"
    prefix = stem + hashlib.sha256(str(sources).encode()).hexdigest()[:8]
    earlier = list(folder.glob(f"{stem}*.mp4"))
    for file in earlier:
        if file.stem == f"{prefix}-{sha256(file)[:8]}":
            return file
        file.unlink()
    path = folder / f"{prefix}.mp4"
    indexes = [video.index_video(source) for source, _ in episode.by_policy.values()]
    fps = indexes[0].fps
    length = max(index.count for index in indexes) + round(fps)  # a second to read the outcome
    runs = [_labeled(policy, *run, length) for policy, run in episode.by_policy.items()]
    with video.video_writer(path, fps) as add_frame:
        for tiles in zip(*runs, strict=True):
            add_frame(_mosaic(tiles))
    return path.replace(path.with_stem(f"{prefix}-{sha256(path)[:8]}"))


def _mosaic(tiles: tuple[np.ndarray, ...]) -> np.ndarray:
    height, width = np.max([tile.shape[:2] for tile in tiles], axis=0) + GAP
    columns = min(len(tiles), 2) if width > WIDE_FRAME * height else len(tiles)
    rows = -(-len(tiles) // columns)
    mosaic = np.full((rows * height, columns * width, 3), 255, np.uint8)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        mosaic[row * height :, column * width :][: len(tile), : tile.shape[1]] = tile
    return mosaic


def _labeled(policy: str, source: Path, success: bool, length: int) -> Iterator[np.ndarray]:
    """A policy's frames under its name. The last frame is held, and shows the outcome."""
    last = video.index_video(source).count - 1
    font = ImageFont.load_default(14)
    outcome = f"{policy}: {'done' if success else 'failed'}"
    numbers = np.minimum(np.arange(length), last).tolist()
    for number, frame in zip(numbers, video.read_frames(source, numbers), strict=True):
        label = Image.new("RGB", (frame.shape[1], LABEL_HEIGHT), "white")
        ImageDraw.Draw(label).text((2, 3), outcome if number == last else policy, "black", font)
        yield np.vstack([np.asarray(label), frame])
