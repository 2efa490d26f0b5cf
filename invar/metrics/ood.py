"""How far a frame lies from reference frames, and whether two groups of such scores differ."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap

NEIGHBOURS = 5
QUERIES_AT_ONCE = 1024


def mean_token(cls: Tensor, patches: Tensor) -> Tensor:
    """(..., D) and (..., h, w, D) -> (..., D), of unit length."""
    return functional.normalize(cls.float() + patches.float().sum(dim=(-3, -2)), dim=-1)


def knn_distance(queries: Tensor, reference: Tensor) -> Tensor:
    """(N, D) and (M, D), of unit length -> (N,): the mean cosine distance to the nearest five."""
    count = min(NEIGHBOURS, len(reference))
    nearest = [(part @ reference.T).topk(count).values for part in queries.split(QUERIES_AT_ONCE)]
    return (1 - torch.cat(nearest).mean(dim=1)).clamp(min=0)


def centroid_distance(queries: Tensor, reference: Tensor) -> Tensor:
    return (1 - queries @ functional.normalize(reference.mean(dim=0), dim=0)).clamp(min=0)


class Scores(NamedTuple):
    values: np.ndarray
    episodes: Sequence[str]
    seed: int  # groups that differ in it are resampled independently

    def mean(self) -> Bootstrap:
        return intervals.mean(self.values, self.episodes, self.seed)

    def spread(self) -> Bootstrap:
        """The standard deviation over the mean."""
        squares = intervals.mean(self.values**2, self.episodes, self.seed)
        return intervals.divide((squares - self.mean() ** 2).clip(min=0) ** 0.5, self.mean())

    def weights(self) -> np.ndarray:
        """(1 + RESAMPLES, frames): how often each frame is taken."""
        names, episode = np.unique(self.episodes, return_inverse=True)
        return intervals.repeats(len(names), self.seed)[:, episode]


def auroc(strange: Scores, familiar: Scores) -> Bootstrap:
    """The chance that a strange frame scores above a familiar one. Ties count half."""
    wins = (np.sign(strange.values[:, None] - familiar.values) + 1) / 2
    rows, columns = strange.weights(), familiar.weights()
    return ((rows @ wins) * columns).sum(axis=1) / (rows.sum(axis=1) * columns.sum(axis=1))
