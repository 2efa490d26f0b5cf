"""Patch matching: does each clean patch find its own place in the randomized view?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from invar._utils.files import Format
from invar._utils.progress import track
from invar._utils.results import NOWHERE, Result, ResultFiles
from invar.data.shards import Corpus, Sample
from invar.data.shards.sample import centre_square
from invar.errors import InvarError
from invar.eval.models import EvalModel
from invar.metrics.intervals import Estimate, errors_removed, rate
from invar.metrics.matching import finds_own_place, frame_side, match_across_windows

FORMAT = Format("patch-matching", 1)
BATCH_SIZE = 8
MAX_PAIRS = 2000
READS = ("accuracy", "aligned", "other_state")


@dataclass(frozen=True)
class PairFrames:
    clean: Tensor  # (B, S, S, 3) uint8
    randomized: Tensor
    foreground: Tensor  # (B, S, S) bool
    episodes: list[str]

    @classmethod
    def of(cls, samples: list[Sample], size: int) -> "PairFrames":
        def stack(images: Iterator[Image.Image]) -> Tensor:
            return torch.from_numpy(np.stack([centre_square(image, size) for image in images]))

        if bare := next((sample for sample in samples if not sample.has_mask), None):
            raise InvarError(
                f"{bare.key} has no mask to find the robot by. Score a corpus from `invar render`."
            )
        return cls(
            stack(sample.clean() for sample in samples),
            stack(sample.randomized() for sample in samples),
            stack(sample.foreground() for sample in samples) > 127,
            [sample.episode for sample in samples],
        )


def patch_matching(
    encoder: EvalModel,
    backbone: EvalModel,
    corpus: Corpus,
    split: str = "test",
    limit: int = MAX_PAIRS,
    outputs: ResultFiles = NOWHERE,
) -> Result:
    """Score both on the same pairs. The encoder's figures are at the top level."""
    if not (pairs := min(limit, corpus.count(split))):
        raise InvarError(f"{corpus.folder} has no '{split}' pairs. Choose another --split.")
    inputs = {
        "encoder": encoder.weights,
        "backbone": backbone.weights,
        "corpus": corpus.fingerprint,
        "split": split,
        "pairs": pairs,
    }
    outputs.check(inputs)
    after, episodes = _count(encoder, corpus, split, pairs, "Scoring")
    if not after["accuracy"][:, 1].any():
        raise InvarError(
            f"No patch in the '{split}' split is mostly robot or object, so there is nothing to "
            "score. Render more pairs, or from cameras that are closer."
        )
    before = after
    if backbone.weights != encoder.weights:
        before, _ = _count(backbone, corpus, split, pairs, "Backbone")
    errors = [counts["accuracy"][:, 1] - counts["accuracy"][:, 0] for counts in (before, after)]
    comparable = encoder.encoder.patch_size == backbone.encoder.patch_size
    removed = errors_removed(errors[0], errors[1], episodes) if comparable else Estimate(None, None)
    result = FORMAT.stamp(
        {
            **_figures(encoder, after, episodes, errors_removed=removed),
            "backbone": _figures(backbone, before, episodes),
            "split": split,
            "pairs": pairs,
            "episodes": len(set(episodes)),
            "inputs": inputs,
        }
    )
    return outputs.write(result)


def _figures(
    subject: EvalModel, counts: dict[str, np.ndarray], episodes: list[str], **more: Estimate
) -> dict[str, Any]:
    estimates = {name: rate(counts[name][:, 0], counts[name][:, 1], episodes) for name in READS}
    estimates |= more
    return {
        "encoder": subject.name,
        **{name: estimate.value for name, estimate in estimates.items()},
        "intervals": {name: estimate.interval for name, estimate in estimates.items()},
        "patches": int(counts["accuracy"][:, 1].sum()),
    }


def _count(
    subject: EvalModel, corpus: Corpus, split: str, pairs: int, label: str
) -> tuple[dict[str, np.ndarray], list[str]]:
    """For each read, (pairs, 2): the patches matched and the patches tried."""
    size = frame_side(subject.encoder.patch_size)
    places = corpus.spread(split, pairs)
    # Each pair is read beside the one half a split away, which is the control's other state.
    half = (pairs + 1) // 2
    rows: dict[str, list[Tensor]] = {name: [] for name in READS}
    episodes = []
    with track(label, pairs) as advance:
        for first in range(0, half, BATCH_SIZE // 2):
            near = range(first, min(first + BATCH_SIZE // 2, half))
            chosen = [places[i] for i in (*near, *(i + half for i in near)) if i < pairs]
            frames = PairFrames.of(
                [shard.read(corpus.folder, index) for shard, index in chosen], size
            )
            for name, (hits, tried) in score(subject, frames).items():
                rows[name].append(torch.stack([hits & tried, tried], dim=1).sum(dim=(2, 3)))
            episodes += frames.episodes
            advance(len(chosen))
    return {name: torch.cat(counts).numpy() for name, counts in rows.items()}, episodes


def score(subject: EvalModel, frames: PairFrames) -> dict[str, tuple[Tensor, Tensor]]:
    """For each read, which patches found their place and which count: both (B, h, w) bool."""
    encode, patch_size = subject.features, subject.encoder.patch_size
    clean, randomized = encode(frames.clean).patches, encode(frames.randomized).patches
    aligned = finds_own_place(clean, randomized)
    every = torch.ones_like(aligned)
    others = randomized.roll(len(randomized) // 2, dims=0)
    return {
        "accuracy": match_across_windows(
            encode, patch_size, frames.clean, frames.randomized, frames.foreground
        ),
        "aligned": (aligned, every),
        "other_state": (finds_own_place(clean, others), every & (len(clean) > 1)),
    }
