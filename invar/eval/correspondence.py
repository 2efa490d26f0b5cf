"""Does a patch find its place in another warped, recoloured copy of the same real frame?"""

from collections.abc import Iterable

import numpy as np

from invar._utils.progress import Advance
from invar.eval import augmentations
from invar.eval.models import EvalModel
from invar.metrics.matching import nearest_patches, patch_centres

TOLERANCE = 1.0  # patches
MIN_MOVE = 2.0  # patches. Those that move less are not counted, or position would find them.


def count_correspondences(
    subject: EvalModel, frames: Iterable[np.ndarray], advance: Advance
) -> np.ndarray:
    """(frames, 2): the patches that are found, and those that count."""
    counts = []
    for frame in frames:
        rng = augmentations.rng_of(frame)
        (one, from_one), (other, from_other) = (
            augmentations.warp(frame, rng),
            augmentations.warp(frame, rng),
        )
        views = np.stack([augmentations.recolour(one, rng), augmentations.recolour(other, rng)])
        query, target = subject.features(views).patches
        size, grid = np.array(frame.shape[1::-1]), np.array([query.shape[1], query.shape[0]])
        centres = patch_centres(*query.shape[:2]).numpy()
        across = np.linalg.solve(from_other, from_one)
        truth = ((centres * size) @ across[:2, :2].T + across[:2, 2]) / size
        guess = centres[nearest_patches(query, target).numpy()]
        move, miss = (np.linalg.norm((at - truth) * grid, axis=1) for at in (centres, guess))
        counted = ((truth > 0) & (truth < 1)).all(axis=1) & (move > MIN_MOVE)
        counts.append([(counted & (miss <= TOLERANCE)).sum(), counted.sum()])
        advance()
    return np.array(counts)
