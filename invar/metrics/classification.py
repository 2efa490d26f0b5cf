"""Two classifiers on frozen features: weighted nearest neighbours, and logistic regression."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

NEIGHBOURS = 20
TEMPERATURE = 0.07
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1)
ITERATIONS = 100
QUERIES_AT_ONCE = 256
ROWS_AT_ONCE = 16_384


def knn_predict(features: Tensor, labels: Tensor, new: Tensor) -> Tensor:
    """(N, D) with (N,) labels, and (M, D) -> (M,)."""
    features, guesses = functional.normalize(features, dim=1), []
    for queries in functional.normalize(new, dim=1).split(QUERIES_AT_ONCE):
        cosines, nearest = (queries @ features.T).topk(min(NEIGHBOURS, len(features)))
        votes = cosines.new_zeros(len(queries), int(labels.max()) + 1)
        guesses.append(votes.scatter_add(1, labels[nearest], (cosines / TEMPERATURE).exp()))
    return torch.cat(guesses).argmax(dim=1)


def linear_predict(features: Tensor, labels: Tensor, new: Tensor) -> Tensor:
    """The penalty is chosen on a fifth of the training rows, and never on `new`."""
    spare = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)) % 5 == 0
    classes = int(labels.max()) + 1

    def spare_loss(penalty: float) -> float:
        logits = fit_logistic(features[~spare], labels[~spare], classes, penalty)
        return functional.cross_entropy(logits(features[spare]), labels[spare]).item()

    penalty = min(PENALTIES, key=spare_loss)
    return fit_logistic(features, labels, classes, penalty)(new).argmax(dim=1)


def fit_logistic(
    features: Tensor, labels: Tensor, classes: int, penalty: float
) -> Callable[[Tensor], Tensor]:
    """Minimise the mean cross-entropy plus penalty / 2 times the squared weights."""
    centre, spread = features.mean(dim=0), features.std(dim=0, correction=0).clamp(min=1e-6)
    weights = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weights, bias], max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def logits(rows: Tensor) -> Tensor:
        return functional.linear((rows - centre) / spread, weights, bias)

    def objective() -> float:
        optimizer.zero_grad()
        total = 0.0
        for rows, truth in zip(
            features.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True
        ):
            loss = functional.cross_entropy(logits(rows), truth)
            loss = (loss + penalty / 2 * weights.square().sum()) * len(rows) / len(features)
            loss.backward()
            total += loss.item()
        return total

    optimizer.step(objective)
    return torch.no_grad()(logits)
