"""Linear segmentation from clean to randomized renders, with patch matching in the same pass."""

import numpy as np
import torch
from torch import Tensor

from invar._utils.progress import Advance
from invar.data.shards import Corpus, Sample
from invar.data.shards.sample import FOREGROUND_ROLES, center_square
from invar.errors import InvarError
from invar.eval.models import EvalModel
from invar.eval.patch_matching import BATCH_SIZE, PairFrames
from invar.eval.retention.probe import Probe
from invar.metrics import intervals
from invar.metrics.classification import fit_logistic
from invar.metrics.intervals import Bootstrap
from invar.metrics.matching import (
    OFFSET,
    correct_matches,
    frame_side,
    offset_windows,
    patch_majority,
)

L2_PENALTY = 0.01


class SegmentationProbe(Probe):
    """A linear probe that labels each patch as robot, object or scenery.

    It is fitted on the clean views of half of the episodes, and scored on the randomized views of
    the other half, both ways round.
    """

    name = "transfer"

    def __init__(self, corpus: Corpus, split: str, pairs: int) -> None:
        self.corpus = corpus
        self.split = split
        self.pairs = list(corpus.samples(split, pairs))
        self.episodes = [sample.episode for sample in self.pairs]
        if len(set(self.episodes)) < 2 or not all(sample.has_mask for sample in self.pairs):
            raise InvarError(
                f"The {split} split of {corpus.name} needs masks, and two episodes or more. "
                "Render a larger corpus with `invar render`."
            )
        self.progress_total = len(self.pairs)
        self.inputs = {"corpus": corpus.fingerprint, "split": split, "pairs": self.progress_total}
        self.samples = {"pairs": self.progress_total, "episodes": len(set(self.episodes))}

    def measure(self, model: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        model.check_held_out(self.corpus, self.split, self.pairs)
        encoded = []
        for start in range(0, len(self.pairs), BATCH_SIZE):
            samples = self.pairs[start : start + BATCH_SIZE]
            encoded.append(_encode(model, samples))
            advance(len(samples))
        matched, scored, *labeled = map(torch.cat, zip(*encoded, strict=True))
        return {
            "accuracy": intervals.bootstrap_ratio(matched, scored, self.episodes),
            "probe_iou": self._mean_iou(*labeled),
        }

    def _mean_iou(
        self, clean: Tensor, clean_roles: Tensor, randomized: Tensor, true_roles: Tensor
    ) -> Bootstrap:
        is_even = torch.from_numpy(np.unique(self.episodes, return_inverse=True)[1] % 2 == 0)
        predicted = torch.zeros_like(true_roles)
        classes = 1 + len(FOREGROUND_ROLES)
        for train in (is_even, ~is_even):
            features = clean[train].flatten(0, 2)
            logits = fit_logistic(features, clean_roles[train].flatten(), classes, L2_PENALTY)
            predicted[~train] = logits(randomized[~train]).argmax(dim=-1)
        ious = []
        for role in set(true_roles.unique().tolist()) - {0}:
            intersection = ((predicted == role) & (true_roles == role)).sum((1, 2))
            union = ((predicted == role) | (true_roles == role)).sum((1, 2))
            ious.append(intervals.bootstrap_ratio(intersection, union, self.episodes))
        if not ious:
            raise InvarError("No patch is mostly robot or object. Render from closer cameras.")
        return np.mean(ious, axis=0)


def _encode(model: EvalModel, samples: list[Sample]) -> tuple[Tensor, ...]:
    """The counts of matched and scored patches, and then each view's features and roles."""
    patch_size = model.encoder.patch_size
    side = frame_side(patch_size)
    upper_left, lower_right, overlap = offset_windows(patch_size)
    frames = PairFrames.of(samples, side)
    clean = model.features(frames.clean[upper_left]).patches
    randomized = model.features(frames.randomized[lower_right]).patches
    scored = patch_majority(frames.foreground[overlap], patch_size)
    matched = correct_matches(clean, randomized, OFFSET) & scored

    roles = torch.zeros(len(samples), side // patch_size, side // patch_size, dtype=torch.long)
    for label, role in enumerate(FOREGROUND_ROLES, 1):
        masks = [center_square(sample.foreground((role,)), side) for sample in samples]
        roles[patch_majority(torch.from_numpy(np.stack(masks)) > 127, patch_size)] = label
    upper_left, lower_right, _ = offset_windows(1)  # The same windows, in patches.
    counts = matched.sum((1, 2)), scored.sum((1, 2))
    return *counts, clean, roles[upper_left], randomized, roles[lower_right]
