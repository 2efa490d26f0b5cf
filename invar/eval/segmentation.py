"""Two reads on a corpus, from one pass: patch matching, and a probe that saw only clean frames."""

import numpy as np
import torch
from torch import Tensor

from invar._utils.progress import Advance
from invar.data.shards import Corpus, Sample
from invar.data.shards.sample import FOREGROUND_ROLES, centre_square
from invar.errors import InvarError
from invar.eval.models import EvalModel
from invar.eval.patch_matching import BATCH_SIZE, PairFrames
from invar.eval.retention.probe import Probe
from invar.metrics import intervals
from invar.metrics.classification import fit_logistic
from invar.metrics.intervals import Bootstrap
from invar.metrics.matching import OFFSET, finds_own_place, frame_side, mostly, windows

PENALTY = 0.01


class SegmentationProbe(Probe):
    """The probe labels each patch as robot, object or scenery.

    It is fitted on the clean views of half of the episodes, and scored on the randomized views of
    the other half, both ways round.
    """

    name = "transfer"

    def __init__(self, corpus: Corpus, split: str, pairs: int) -> None:
        self.pairs = list(corpus.samples(split, pairs))
        self.episodes = [sample.episode for sample in self.pairs]
        if len(set(self.episodes)) < 2 or not all(sample.has_mask for sample in self.pairs):
            raise InvarError(
                f"The {split} split of {corpus.folder} needs masks, and two episodes or more. "
                "Render a larger corpus with `invar render`."
            )
        self.work = len(self.pairs)
        self.inputs = {"corpus": corpus.fingerprint, "split": split, "pairs": self.work}
        self.samples = {"pairs": self.work, "episodes": len(set(self.episodes))}

    def measure(self, subject: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        parts = []
        for first in range(0, len(self.pairs), BATCH_SIZE):
            parts.append(_encode(subject, self.pairs[first : first + BATCH_SIZE]))
            advance(len(parts[-1][0]))
        matched, counted, *labelled = map(torch.cat, zip(*parts, strict=True))
        return {
            "accuracy": intervals.ratio(matched, counted, self.episodes),
            "probe_iou": self._probe(*labelled),
        }

    def _probe(self, clean: Tensor, roles: Tensor, randomized: Tensor, truth: Tensor) -> Bootstrap:
        half = torch.from_numpy(np.unique(self.episodes, return_inverse=True)[1] % 2 == 0)
        guess, classes = torch.zeros_like(truth), 1 + len(FOREGROUND_ROLES)
        for side in (half, ~half):
            logits = fit_logistic(
                clean[side].flatten(0, 2), roles[side].flatten(), classes, PENALTY
            )
            guess[~side] = logits(randomized[~side]).argmax(dim=-1)
        overlaps = []
        for role in set(truth.unique().tolist()) - {0}:
            both, either = (guess == role) & (truth == role), (guess == role) | (truth == role)
            overlaps.append(intervals.ratio(both.sum((1, 2)), either.sum((1, 2)), self.episodes))
        if not overlaps:
            raise InvarError("No patch is mostly robot or object. Render from closer cameras.")
        return np.mean(overlaps, axis=0)


def _encode(subject: EvalModel, samples: list[Sample]) -> tuple[Tensor, ...]:
    """Patches matched and patches counted, and then each view's patches and their roles."""
    patch_size = subject.encoder.patch_size
    side, (upper_left, lower_right, shared) = frame_side(patch_size), windows(patch_size)
    frames = PairFrames.of(samples, side)
    clean = subject.features(frames.clean[upper_left]).patches
    randomized = subject.features(frames.randomized[lower_right]).patches
    counted = mostly(frames.foreground[shared], patch_size)
    matched = finds_own_place(clean, randomized, OFFSET) & counted

    roles = torch.zeros(len(samples), side // patch_size, side // patch_size, dtype=torch.long)
    for number, role in enumerate(FOREGROUND_ROLES, 1):
        masks = [centre_square(sample.foreground((role,)), side) for sample in samples]
        roles[mostly(torch.from_numpy(np.stack(masks)) > 127, patch_size)] = number
    upper_left, lower_right, _ = windows(1)
    counts = matched.sum((1, 2)), counted.sum((1, 2))
    return *counts, clean, roles[upper_left], randomized, roles[lower_right]
