"""The quickstart's report: one HTML file that needs nothing else."""

from pathlib import Path
from typing import Any

import torch

from invar.data.shards import Corpus
from invar.data.shards.inspect import mask_picture
from invar.eval.models import EvalModel
from invar.eval.patch_matching import PairFrames
from invar.metrics.matching import FRAME_SIZE
from invar.metrics.pca import pca_colours
from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from invar.report import figures, wording
from invar.report.template import write_page

GALLERY_PAIRS = 6
PCA_PAIRS = 3


def write_report(
    path: Path,
    result: dict[str, Any],
    corpus: Corpus,
    run: Run,
    encoder: EvalModel,
    backbone: EvalModel,
) -> None:
    write_page(
        path,
        "report.html",
        result=result,
        verdict=result.get("verdict") or wording.verdict(result),
        reads=wording.READS,
        share=wording.Share.of,
        corpus=corpus,
        run=run,
        galleries={split: _gallery(corpus, split) for split in ("train", result["split"])},
        pca=_pca(corpus, result["split"], encoder, backbone),
        curves=figures.curves(read_metrics(run.folder)),
    )


def _gallery(corpus: Corpus, split: str) -> list[dict[str, str]]:
    return [
        {
            "clean": figures.photo(sample.clean()),
            "randomized": figures.photo(sample.randomized()),
            "mask": figures.photo(mask_picture(sample)),
        }
        for sample in corpus.samples(split, GALLERY_PAIRS)
    ]


def _pca(
    corpus: Corpus, split: str, encoder: EvalModel, backbone: EvalModel
) -> list[dict[str, list[str]]]:
    """For each pair: its two views, and their patches by each network."""
    frames = PairFrames.of(list(corpus.samples(split, PCA_PAIRS)), FRAME_SIZE)
    pairs = []
    for views in torch.stack([frames.clean, frames.randomized], dim=1):  # (2, S, S, 3)
        maps = {
            label: [
                figures.patch_map(view)
                for view in pca_colours(subject.encoder(views).patches).cpu().numpy()
            ]
            for label, subject in (("backbone", backbone), ("invar", encoder))
        }
        pairs.append({"frames": [figures.photo(view) for view in views.numpy()], **maps})
    return pairs
