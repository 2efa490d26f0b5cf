"""The page of `invar eval transfer`, whose pictures and tables the gap page shows too."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from invar.eval.transfer.evaluate import Evaluation
from invar.eval.transfer.probes import in_view
from invar.metrics.pca import Palette
from invar.report import figures, panels, summaries
from invar.report.template import write_page

PAGE = "report.html"
FRAMES_SHOWN = 2  # of each camera
TRUE_COLOR = "#3cff5a"
PREDICTED_COLOR = "#ff2fd0"
MARK_RADIUS = 6  # px


def write_transfer_page(path: Path, evaluation: Evaluation, notice: str | None = None) -> None:
    """A `notice` takes the place of the verdict as the page's heading."""
    section = transfer_section(evaluation)
    write_page(path, "transfer.html", result=evaluation.result, transfer=section, notice=notice)


def transfer_section(evaluation: Evaluation) -> dict[str, Any]:
    cameras = {
        view.name: [
            {name: figures.photo(panel) for name, panel in row.items()}
            for row in picture_rows(evaluation, index)
        ]
        for index, view in enumerate(evaluation.encoder.views)
    }
    return {
        "cameras": cameras,
        "tables": summaries.transfer(evaluation.result),
        "samples": evaluation.result["samples"],
    }


def picture_rows(evaluation: Evaluation, index: int) -> list[dict[str, Image.Image]]:
    """For evenly spaced frames of one view: the frame and its render, and the features of both."""
    view = evaluation.encoder.views[index]
    keypoints = torch.from_numpy(view.paired.keypoints)
    visible = in_view(keypoints)
    candidates = np.flatnonzero(visible.any(dim=1) if visible.any() else torch.ones(len(visible)))
    shown = np.unique(
        candidates[(np.arange(FRAMES_SHOWN) * 2 + 1) * len(candidates) // (2 * FRAMES_SHOWN)]
    )
    predicted = evaluation.encoder.predictions[index].keypoints
    rows = [
        {
            "Real frame": _marked(view.real[n], keypoints[n, visible[n]], predicted[n, visible[n]]),
            "Its render": Image.fromarray(view.paired.images[n]),
        }
        for n in shown
    ]
    frames = np.concatenate([view.real[shown], view.paired.images[shown]])
    subjects = {"Backbone": evaluation.subjects.backbone, "Encoder": evaluation.subjects.encoder}
    for label, subject in subjects.items():
        patches = subject.policy_patches(frames)
        on_real, on_renders = Palette(patches)(patches).chunk(2)
        for row, real, rendered in zip(rows, on_real, on_renders, strict=True):
            row[f"{label}, real"] = panels.patch_colours(frames[0], real)
            row[f"{label}, render"] = panels.patch_colours(frames[0], rendered)
    return rows


def _marked(frame: np.ndarray, true: Tensor, predicted: Tensor) -> Image.Image:
    """Keypoints are (K, 2), as shares of the frame."""
    picture = Image.fromarray(frame)
    pen = ImageDraw.Draw(picture)
    size = np.array(picture.size)
    for truth, guess in zip(true.numpy() * size, predicted.numpy() * size, strict=True):
        pen.line([*truth, *guess], PREDICTED_COLOR, 1)
        pen.ellipse([*(truth - MARK_RADIUS), *(truth + MARK_RADIUS)], outline=TRUE_COLOR, width=2)
        pen.ellipse([*(guess - MARK_RADIUS / 2), *(guess + MARK_RADIUS / 2)], PREDICTED_COLOR)
    return picture
