"""How many directions a set of features really uses."""

import torch
from torch import Tensor


def effective_rank(features: Tensor) -> float:
    """Of (N, D), centred: e to the entropy of its singular values (Roy and Vetterli, 2007)."""
    centred = (features - features.mean(dim=0)).double()
    scatter = (centred.T @ centred).cpu()
    if not scatter.isfinite().all():
        return float("nan")
    values = torch.linalg.eigvalsh(scatter).clamp(min=0).sqrt()
    return torch.special.entr(values / values.sum()).sum().exp().item() if values.any() else 0.0
