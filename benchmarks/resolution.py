"""Patch matching on whole frames, at the size that they were rendered at and at smaller ones.

python benchmarks/resolution.py CORPUS ENCODER [ENCODER ...] [--split val] [--heights 224 480]

The first encoder is the baseline. More patches make a harder search, so compare within a row.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from invar.data.shards import Corpus, Sample
from invar.eval.models import EvalModel, load_model_pair
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap
from invar.metrics.matching import match_across_windows
from invar.report.metric_labels import PERCENT


def accuracy(model: EvalModel, samples: list[Sample], height: int) -> Bootstrap:
    patch_size = model.encoder.patch_size
    counts = []
    for sample in samples:
        views = sample.clean(), sample.randomized(), sample.foreground()
        width = height * views[0].width / views[0].height
        size = round(width / patch_size) * patch_size, round(height / patch_size) * patch_size
        clean, randomized, mask = (
            torch.from_numpy(np.array(view.resize(size, Image.Resampling.BILINEAR)))[None]
            for view in views
        )
        hits, counted = match_across_windows(
            model.features, patch_size, clean, randomized, mask > 127
        )
        counts.append(((hits & counted).sum(), counted.sum()))
    matched, tried = torch.tensor(counts).T
    return intervals.bootstrap_ratio(matched, tried, [sample.episode for sample in samples])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("encoders", nargs="+")
    parser.add_argument("--split", default="test")
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--heights", type=int, nargs="+", default=[224, 480])
    args = parser.parse_args()
    samples = list(Corpus.open(args.corpus).samples(args.split, args.pairs))
    models = [load_model_pair(name, name).encoder for name in args.encoders]
    print(f"{len(samples)} pairs of {len({sample.episode for sample in samples})} episodes.\n")
    print("| Height | Encoder | Accuracy | Errors removed |\n|---|---|---|---|")
    for height in args.heights:
        scores = [accuracy(model, samples, height) for model in models]
        for name, score in zip(args.encoders, scores, strict=True):
            removed = 1 - intervals.divide(1 - score, 1 - scores[0])
            metrics = intervals.summarize({"accuracy": score, "removed": removed})
            cells = (PERCENT.format(metrics, metric) for metric in ("accuracy", "removed"))
            print(f"| {height} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
