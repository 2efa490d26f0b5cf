"""Out-of-distribution (OOD) scores: distances to reference frames, and their AUROC."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap

NEIGHBORS = 5
QUERY_BATCH_SIZE = 1024


def mean_token(cls: Tensor, patches: Tensor) -> Tensor:
    """The mean of a frame's tokens, at unit length: (..., D) and (..., h, w, D) -> (..., D)."""
    return functional.normalize(cls.float() + patches.float().sum(dim=(-3, -2)), dim=-1)


def knn_distance(queries: Tensor, reference: Tensor) -> Tensor:
    """Each query's mean cosine distance to its nearest references. Rows must have unit length."""
    count = min(NEIGHBORS, len(reference))
    nearest = [(part @ reference.T).topk(count).values for part in queries.split(QUERY_BATCH_SIZE)]
    return (1 - torch.cat(nearest).mean(dim=1)).clamp(min=0)


def centroid_distance(queries: Tensor, reference: Tensor) -> Tensor:
    """Each query's cosine distance to the mean reference. Rows must have unit length."""
    return (1 - queries @ functional.normalize(reference.mean(dim=0), dim=0)).clamp(min=0)


class DistanceScores(NamedTuple):
    """The OOD scores of a group of frames, and each frame's episode for the cluster bootstrap."""

    values: np.ndarray
    episodes: Sequence[str]
    seed: int
    """Groups with different seeds are resampled independently."""

    def mean(self) -> Bootstrap:
        return intervals.bootstrap_mean(self.values, self.episodes, self.seed)

    def coefficient_of_variation(self) -> Bootstrap:
        """The coefficient of variation: the standard deviation over the mean."""
        powers = self.values[:, None] ** np.arange(3)
        count, total, squares = intervals.bootstrap_sums(powers, self.episodes, self.seed)
        ratio = intervals.divide((count * squares - total**2).clip(min=0) ** 0.5, total)
        return intervals.widen(ratio, len(set(self.episodes)))

    def frame_counts(self) -> np.ndarray:
        """How often each resample takes each frame: (1 + RESAMPLES, frames)."""
        names, episode_index = np.unique(self.episodes, return_inverse=True)
        return intervals.bootstrap_counts(len(names), self.seed)[:, episode_index]


def auroc(outliers: DistanceScores, inliers: DistanceScores) -> Bootstrap:
    """The area under the ROC curve: the chance that an outlier outscores an inlier.

    Ties count half.
    """
    wins = (np.sign(outliers.values[:, None] - inliers.values) + 1) / 2
    rows = outliers.frame_counts()
    columns = inliers.frame_counts()
    area = ((rows @ wins) * columns).sum(axis=1) / (rows.sum(axis=1) * columns.sum(axis=1))
    episodes = min(len(set(group.episodes)) for group in (outliers, inliers))
    return intervals.widen(area, episodes, highest=1)
