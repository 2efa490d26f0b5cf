"""Two classifiers on frozen features: weighted k-NN, as in DINO, and a linear probe."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

NEIGHBORS = 20
TEMPERATURE = 0.07
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1)
ITERATIONS = 100
QUERY_BATCH_SIZE = 256
FIT_BATCH_SIZE = 16_384


def knn_predict(features: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    """Classify (M, D) queries by a cosine-weighted vote of (N, D) features with (N,) labels."""
    features = functional.normalize(features, dim=1)
    votes = []
    for batch in functional.normalize(queries, dim=1).split(QUERY_BATCH_SIZE):
        cosines, nearest = (batch @ features.T).topk(min(NEIGHBORS, len(features)))
        zeros = cosines.new_zeros(len(batch), int(labels.max()) + 1)
        votes.append(zeros.scatter_add(1, labels[nearest], (cosines / TEMPERATURE).exp()))
    return torch.cat(votes).argmax(dim=1)


def linear_predict(features: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    """Classify queries by logistic regression. A held-out fifth of the rows picks the penalty."""
    is_val = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)) % 5 == 0
    classes = int(labels.max()) + 1

    def val_loss(penalty: float) -> float:
        logits = fit_logistic(features[~is_val], labels[~is_val], classes, penalty)
        return functional.cross_entropy(logits(features[is_val]), labels[is_val]).item()

    penalty = min(PENALTIES, key=val_loss)
    return fit_logistic(features, labels, classes, penalty)(queries).argmax(dim=1)


def fit_logistic(
    features: Tensor, labels: Tensor, classes: int, penalty: float
) -> Callable[[Tensor], Tensor]:
    """Fit L2-regularized logistic regression by L-BFGS. Returns the map from features to logits.

    The loss is the mean cross-entropy + penalty / 2 * |W|^2, on standardized features.
    """
    mean = features.mean(dim=0)
    std = features.std(dim=0, correction=0).clamp(min=1e-6)
    weights = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weights, bias], max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )
    batches = list(zip(features.split(FIT_BATCH_SIZE), labels.split(FIT_BATCH_SIZE), strict=True))

    def logits(rows: Tensor) -> Tensor:
        return functional.linear((rows - mean) / std, weights, bias)

    def objective() -> float:
        optimizer.zero_grad()
        total = 0.0
        for rows, targets in batches:
            loss = functional.cross_entropy(logits(rows), targets)
            loss = (loss + penalty / 2 * weights.square().sum()) * len(rows) / len(features)
            loss.backward()
            total += loss.item()
        return total

    optimizer.step(objective)
    return torch.no_grad()(logits)
