"""Patch matching: whether a clean patch's nearest neighbor in the randomized view is itself."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NotRequired, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from invar._utils.files import Format
from invar._utils.progress import track
from invar._utils.results import NOWHERE, ResultFiles
from invar.data.shards import Corpus, Sample
from invar.data.shards.sample import center_square
from invar.errors import InvarError
from invar.eval.models import EvalModel
from invar.eval.schema import Estimates, to_estimates
from invar.metrics.intervals import Estimate, bootstrap_ratio, errors_removed
from invar.metrics.matching import correct_matches, frame_side, match_across_windows

BATCH_SIZE = 8
MAX_PAIRS = 2000


class MatchingRates(Estimates):
    """The share of patches that are matched. `report.metric_labels.PATCH_MATCHING` says how."""

    accuracy: float
    aligned: float
    other_state: float | None


class MatchingScores(MatchingRates):
    """One model's rates, and the number of foreground patches. `invar adapt` adds `probe_iou`."""

    encoder: str
    patches: int
    probe_iou: NotRequired[float]


class PatchMatchingResult(MatchingScores):
    """The JSON of `invar eval patch-matching`. The encoder's scores are at the top level."""

    errors_removed: float | None
    backbone: MatchingScores
    split: str
    pairs: int
    episodes: int
    inputs: dict[str, Any]
    unmasked_pairs: NotRequired[int]
    """The pairs without a mask, if there are any. All of their patches are scored."""


FORMAT = Format[PatchMatchingResult]("patch-matching", 1)


@dataclass(frozen=True)
class PairFrames:
    """A batch of pairs, center-cropped and resized to squares."""

    clean: Tensor  # (B, S, S, 3) uint8
    randomized: Tensor
    foreground: Tensor  # (B, S, S) bool
    episodes: list[str]

    @classmethod
    def of(cls, samples: list[Sample], size: int) -> Self:
        def stack(images: Iterator[Image.Image]) -> Tensor:
            return torch.from_numpy(np.stack([center_square(image, size) for image in images]))

        def foreground(sample: Sample) -> Image.Image:
            """With no mask, every patch counts, as it does in a run's validation."""
            return sample.foreground() if sample.has_mask else Image.new("L", (size, size), 255)

        return cls(
            stack(sample.clean() for sample in samples),
            stack(sample.randomized() for sample in samples),
            stack(map(foreground, samples)) > 127,
            [sample.episode for sample in samples],
        )


def patch_matching(
    encoder: EvalModel,
    backbone: EvalModel,
    corpus: Corpus,
    split: str = "test",
    limit: int = MAX_PAIRS,
    outputs: ResultFiles = NOWHERE,
) -> PatchMatchingResult:
    """Score both models on the same pairs, of which there are at most `limit`."""
    pairs = min(limit, corpus.count(split))
    if not pairs:
        raise InvarError(f"{corpus.name} has no '{split}' pairs. Choose another --split.")
    inputs = {
        "encoder": encoder.weights_hash,
        "backbone": backbone.weights_hash,
        "corpus": corpus.fingerprint,
        "split": split,
        "pairs": pairs,
    }
    for model in (encoder, backbone):
        model.check_held_out(corpus, split, corpus.samples(split, pairs))
    outputs.check(inputs)
    after, episodes = _count(encoder, corpus, split, pairs, "Scoring")
    if not after["accuracy"][:, 1].any():
        raise InvarError(
            f"No patch in the '{split}' split is mostly robot or object, so there is nothing to "
            "score. Render more pairs, or from cameras that are closer."
        )
    before = after
    if backbone.weights_hash != encoder.weights_hash:
        before, _ = _count(backbone, corpus, split, pairs, "Backbone")
    errors = [counts["accuracy"][:, 1] - counts["accuracy"][:, 0] for counts in (before, after)]
    comparable = encoder.encoder.patch_size == backbone.encoder.patch_size
    removed = errors_removed(errors[0], errors[1], episodes) if comparable else Estimate(None, None)
    result: PatchMatchingResult = {
        **_scores(encoder, after, episodes),
        "errors_removed": removed.value,
        "backbone": _scores(backbone, before, episodes),
        "split": split,
        "pairs": pairs,
        "episodes": len(set(episodes)),
        "inputs": inputs,
    }
    result["intervals"]["errors_removed"] = removed.interval
    if unmasked := sum(not sample.has_mask for sample in corpus.samples(split, pairs)):
        result["unmasked_pairs"] = unmasked
    return outputs.write(FORMAT.stamp(result))


def _scores(model: EvalModel, counts: dict[str, np.ndarray], episodes: list[str]) -> MatchingScores:
    rates = {
        name: bootstrap_ratio(rows[:, 0], rows[:, 1], episodes) for name, rows in counts.items()
    }
    patches = int(counts["accuracy"][:, 1].sum())
    return {"encoder": model.name, **to_estimates(MatchingRates, rates), "patches": patches}


def _count(
    model: EvalModel, corpus: Corpus, split: str, pairs: int, label: str
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each metric's (pairs, 2) counts of matched and scored patches, and each pair's episode."""
    size = frame_side(model.encoder.patch_size)
    locations = corpus.evenly_spaced(split, pairs)
    # Each pair is batched with the one half a split away, which is the control's other state.
    half = (pairs + 1) // 2
    counts = defaultdict(list)
    episodes = []
    with track(label, pairs) as advance:
        for start in range(0, half, BATCH_SIZE // 2):
            stop = min(start + BATCH_SIZE // 2, half)
            batch = locations[start:stop] + locations[half + start : half + stop]
            samples = [shard.read(corpus.folder, index) for shard, index in batch]
            frames = PairFrames.of(samples, size)
            for name, (hits, scored) in score(model, frames).items():
                counts[name].append(torch.stack([hits & scored, scored], dim=1).sum(dim=(2, 3)))
            episodes += frames.episodes
            advance(len(batch))
    return {name: torch.cat(rows).numpy() for name, rows in counts.items()}, episodes


def score(model: EvalModel, frames: PairFrames) -> dict[str, tuple[Tensor, Tensor]]:
    """For each metric, which patches are matched and which are scored: both (B, h, w) bool."""
    clean = model.features(frames.clean).patches
    randomized = model.features(frames.randomized).patches
    aligned = correct_matches(clean, randomized)
    all_patches = torch.ones_like(aligned)
    other_states = randomized.roll(len(randomized) // 2, dims=0)
    patch_size = model.encoder.patch_size
    return {
        "accuracy": match_across_windows(
            model.features, patch_size, frames.clean, frames.randomized, frames.foreground
        ),
        "aligned": (aligned, all_patches),
        "other_state": (correct_matches(clean, other_states), all_patches & (len(clean) > 1)),
    }
