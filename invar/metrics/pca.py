"""Patch features as colours."""

import torch
from torch import Tensor
from torch.nn import functional


def pca_colours(patches: Tensor) -> Tensor:
    """(..., D) -> (..., 3) in [0, 1]. All share one basis, so like features get like colours."""
    flat = functional.normalize(patches.flatten(0, -2).double(), dim=-1)
    flat = flat - flat.mean(dim=0)
    basis = torch.linalg.eigh(flat.T @ flat).eigenvectors[:, -3:].flip(-1)
    scores = flat @ basis
    scores = scores * scores.pow(3).sum(dim=0).sign()  # a direction's sign is otherwise arbitrary
    low, high = scores.quantile(scores.new_tensor([0.01, 0.99]), dim=0)
    colours = ((scores - low) / (high - low).clamp(min=1e-9)).clamp(0, 1)
    return colours.view(*patches.shape[:-1], 3).float()
