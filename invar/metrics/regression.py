"""A ridge regression probe. It has a closed form, so its score depends on the features alone."""

from collections.abc import Callable

import torch
from torch import Tensor

# Each is multiplied by the number of rows and by the mean variance of a feature.
PENALTIES = (1e-3, 1e-2, 1e-1, 1, 10, 100)
FOLDS = 4


def fit_ridge(features: Tensor, targets: Tensor, penalty: float) -> Callable[[Tensor], Tensor]:
    """Fit (N, D) to (N, A) with an intercept. Returns the map from (..., D) to (..., A)."""
    mean = features.mean(dim=0)
    intercept = targets.mean(dim=0)
    scatter = (features - mean).T @ (features - mean)
    damping = penalty * scatter.diagonal().mean().clamp(min=1e-12) * torch.eye(len(scatter))
    weights = torch.linalg.solve(scatter + damping, (features - mean).T @ (targets - intercept))
    return lambda queries: (queries - mean) @ weights + intercept


def cross_validate_penalty(features: Tensor, targets: Tensor, groups: Tensor) -> float:
    """Choose the penalty by grouped cross-validation. `groups`, (N,), numbers 2 or more from 0."""
    folds = [groups % FOLDS == fold for fold in (groups % FOLDS).unique()]

    def error(penalty: float, is_val: Tensor) -> float:
        predict = fit_ridge(features[~is_val], targets[~is_val], penalty)
        return (predict(features[is_val]) - targets[is_val]).square().sum().item()

    return min(PENALTIES, key=lambda penalty: sum(error(penalty, fold) for fold in folds))


def probe_r2(
    features: Tensor, targets: Tensor, groups: Tensor, queries: Tensor, truth: Tensor
) -> float | None:
    """The probe's R² on held-out `queries`, against predicting the training mean.

    Targets are standardized, so each counts alike. Constant ones are left out.
    """
    tensors = (features, targets, queries, truth)
    features, targets, queries, truth = (tensor.double().cpu() for tensor in tensors)
    mean = targets.mean(dim=0)
    std = targets.std(dim=0)
    targets, truth = (((x - mean) / std)[:, std > 1e-6] for x in (targets, truth))
    if not truth.any():
        return None
    predicted = fit_ridge(features, targets, cross_validate_penalty(features, targets, groups))(
        queries
    )
    return 1 - ((predicted - truth).square().sum() / truth.square().sum()).item()
