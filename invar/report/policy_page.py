"""The page of `invar policy benchmark`: tables, learning curves, and videos side by side."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from invar.data.real import video
from invar.report import charts, data_uris, policies
from invar.report.template import write_page

if TYPE_CHECKING:
    from invar.workflows.benchmark.scores import BenchmarkResult, PolicyScores

COLORS = {"invar": charts.ACCENT, "backbone": charts.INK, "backbone_dr": charts.WARM}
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
    tables = policies.benchmark(result)
    write_page(path, "policies.html", result=result, tables=tables, curves=curves, videos=videos)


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
    """A video with a column for each policy. It is written again only when its sources change."""
    sizes = [(policy, source.stat().st_size) for policy, (source, _) in episode.by_policy.items()]
    stem = f"{episode.task}-{episode.condition}-{episode.number}-"
    path = folder / f"{stem}{hashlib.sha256(str(sizes).encode()).hexdigest()[:6]}.mp4"
    if not path.exists():
        outdated = list(folder.glob(f"{stem}*.mp4"))
        indexes = [video.index_video(source) for source, _ in episode.by_policy.values()]
        fps = indexes[0].fps
        length = max(index.count for index in indexes) + round(fps)  # a second to read the outcome
        columns = [_column(policy, *run, length) for policy, run in episode.by_policy.items()]
        with video.video_writer(path, fps) as add_frame:
            for tiles in zip(*columns, strict=True):
                height = max(map(len, tiles))
                add_frame(np.hstack([_pad(tile, height) for tile in tiles]))
        for file in outdated:
            file.unlink()
    return path


def _pad(tile: np.ndarray, height: int) -> np.ndarray:
    return np.pad(tile, ((0, height - len(tile)), (0, GAP), (0, 0)), constant_values=255)


def _column(policy: str, source: Path, success: bool, length: int) -> Iterator[np.ndarray]:
    """A policy's cameras stacked under its name. The last frame is held, and shows the outcome."""
    last = video.index_video(source).count - 1
    font = ImageFont.load_default(14)
    outcome = f"{policy}: {'done' if success else 'failed'}"
    numbers = np.minimum(np.arange(length), last).tolist()
    for number, frame in zip(numbers, video.read_frames(source, numbers), strict=True):
        side = len(frame)
        label = Image.new("RGB", (side, LABEL_HEIGHT), "white")
        ImageDraw.Draw(label).text((2, 3), outcome if number == last else policy, "black", font)
        yield np.vstack([np.asarray(label), *np.hsplit(frame, frame.shape[1] // side)])
