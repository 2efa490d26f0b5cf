"""Dense correspondence between two warped and recoloured copies of one real frame."""

from collections.abc import Iterable

import numpy as np

from invar._utils.progress import Advance
from invar.eval import augmentations
from invar.eval.models import EvalModel
from invar.metrics.matching import nearest_patches, patch_centers

TOLERANCE = 1.0  # patches
MIN_DISPLACEMENT = 2.0  # patches. A patch that moves less could be matched by its position alone.


def count_correspondences(
    model: EvalModel, frames: Iterable[np.ndarray], advance: Advance
) -> np.ndarray:
    """Count each frame's correctly matched patches and its scored patches: (frames, 2)."""
    counts = []
    for frame in frames:
        rng = augmentations.frame_rng(frame)
        query_crop, query_to_frame = augmentations.warp(frame, rng)
        target_crop, target_to_frame = augmentations.warp(frame, rng)
        views = [augmentations.recolor(crop, rng) for crop in (query_crop, target_crop)]
        query, target = model.features(np.stack(views)).patches
        size = np.array(frame.shape[1::-1])
        grid = np.array([query.shape[1], query.shape[0]])
        centers = patch_centers(*query.shape[:2]).numpy()
        query_to_target = np.linalg.solve(target_to_frame, query_to_frame)
        truth = ((centers * size) @ query_to_target[:2, :2].T + query_to_target[:2, 2]) / size
        predicted = centers[nearest_patches(query, target).numpy()]
        displacement = np.linalg.norm((centers - truth) * grid, axis=1)
        error = np.linalg.norm((predicted - truth) * grid, axis=1)
        scored = ((truth > 0) & (truth < 1)).all(axis=1) & (displacement > MIN_DISPLACEMENT)
        counts.append([(scored & (error <= TOLERANCE)).sum(), scored.sum()])
        advance()
    return np.array(counts)
