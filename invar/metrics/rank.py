"""Effective rank: how many directions a set of features uses, which shows a collapse."""

import torch
from torch import Tensor


def effective_rank(features: Tensor) -> float:
    """The exponential entropy of centered (N, D) singular values (Roy and Vetterli, 2007)."""
    centered = (features - features.mean(dim=0)).double()
    scatter = (centered.T @ centered).cpu()
    if not scatter.isfinite().all():
        return float("nan")
    values = torch.linalg.eigvalsh(scatter).clamp(min=0).sqrt()
    return torch.special.entr(values / values.sum()).sum().exp().item() if values.any() else 0.0
