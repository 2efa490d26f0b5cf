"""A linear probe with a closed form, so that its score depends on the features alone."""

from collections.abc import Callable

import torch
from torch import Tensor

PENALTIES = (1e-3, 1e-2, 1e-1, 1, 10, 100)  # times the mean variance of a feature, for each row
FOLDS = 4


def fit_ridge(features: Tensor, targets: Tensor, penalty: float) -> Callable[[Tensor], Tensor]:
    """Fit (N, D) to (N, A) with an intercept. Returns the map from (..., D) to (..., A)."""
    centre, offset = features.mean(dim=0), targets.mean(dim=0)
    scatter = (features - centre).T @ (features - centre)
    damping = penalty * scatter.diagonal().mean().clamp(min=1e-12) * torch.eye(len(scatter))
    weights = torch.linalg.solve(scatter + damping, (features - centre).T @ (targets - offset))
    return lambda new: (new - centre) @ weights + offset


def best_penalty(features: Tensor, targets: Tensor, groups: Tensor) -> float:
    """By leaving whole `groups` out: (N,) numbers from 0, of which there must be two or more."""

    def left_out_error(penalty: float) -> float:
        folds = (groups % FOLDS == fold for fold in (groups % FOLDS).unique())
        return sum(
            (fit_ridge(features[~out], targets[~out], penalty)(features[out]) - targets[out])
            .square()
            .sum()
            .item()
            for out in folds
        )

    return min(PENALTIES, key=left_out_error)


def probe_r2(
    features: Tensor, targets: Tensor, groups: Tensor, new: Tensor, truth: Tensor
) -> float | None:
    """The share of the squared error of guessing the mean that the probe removes on `new`.

    Each target counts alike, and constant ones not at all.
    """
    features, targets, new, truth = (x.double().cpu() for x in (features, targets, new, truth))
    mean, spread = targets.mean(dim=0), targets.std(dim=0)
    varies = spread > 1e-6
    targets, truth = (((x - mean) / spread)[:, varies] for x in (targets, truth))
    if not truth.any():
        return None

    guess = fit_ridge(features, targets, best_penalty(features, targets, groups))(new)
    return 1 - ((guess - truth).square().sum() / truth.square().sum()).item()
