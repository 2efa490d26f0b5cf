"""The report of a training run that was scored on renders, as one self-contained HTML file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from invar.data.shards import Corpus, Sample
from invar.data.shards.inspect import draw_mask
from invar.report import data_uris, metric_labels
from invar.report.template import write_page

if TYPE_CHECKING:
    from invar.eval.patch_matching import PatchMatchingResult
    from invar.pretrain.run import Run

GALLERY_PAIRS = 6


class PcaExample(NamedTuple):
    """A pair's clean and randomized views, and each model's PCA colors for them."""

    frames: np.ndarray  # (2, H, W, 3) uint8
    backbone: np.ndarray  # (2, h, w, 3) in [0, 1]
    encoder: np.ndarray


@dataclass(frozen=True, kw_only=True)
class TrainingReport:
    """Everything that the page shows. `log` holds the rows of the run's metrics.jsonl."""

    result: PatchMatchingResult
    verdict: str
    warnings: Sequence[str]
    corpus: Corpus
    run: Run
    log: list[dict[str, float]]
    examples: list[PcaExample]


def write_training_page(path: Path, report: TrainingReport) -> None:
    galleries = {
        split: [_gallery_column(sample) for sample in report.corpus.samples(split, GALLERY_PAIRS)]
        for split in ("train", report.result["split"])
    }
    write_page(
        path,
        "report.html",
        **vars(report),
        labels=metric_labels.PATCH_MATCHING,
        percent=metric_labels.PERCENT,
        galleries=galleries,
        pca=[_pca_row(example) for example in report.examples],
        curves=data_uris.loss_curves(report.log),
    )


def _gallery_column(sample: Sample) -> dict[str, str]:
    return {
        "clean": data_uris.photo(sample.clean()),
        "randomized": data_uris.photo(sample.randomized()),
        "mask": data_uris.photo(draw_mask(sample)),
    }


def _pca_row(example: PcaExample) -> dict[str, list[str]]:
    return {
        "frames": [data_uris.photo(view) for view in example.frames],
        "backbone": [data_uris.patch_map(view) for view in example.backbone],
        "invar": [data_uris.patch_map(view) for view in example.encoder],
    }
