"""Patch features as colours."""

import torch
from torch import Tensor
from torch.nn import functional


class Palette:
    """The first three principal components of `patches` (..., D), to colour any others by."""

    def __init__(self, patches: Tensor) -> None:
        flat = functional.normalize(patches.flatten(0, -2).double(), dim=-1)
        self.centre = flat.mean(dim=0)
        flat = flat - self.centre
        basis = torch.linalg.eigh(flat.T @ flat).eigenvectors[:, -3:].flip(-1)
        self.basis = basis * (flat @ basis).pow(3).sum(dim=0).sign()  # or the sign is arbitrary
        self.low, self.high = (flat @ self.basis).quantile(flat.new_tensor([0.01, 0.99]), dim=0)

    def __call__(self, patches: Tensor) -> Tensor:
        """(..., D) -> (..., 3) in [0, 1]."""
        scores = (functional.normalize(patches.double(), dim=-1) - self.centre) @ self.basis
        return ((scores - self.low) / (self.high - self.low).clamp(min=1e-9)).clamp(0, 1).float()


def pca_colours(patches: Tensor) -> Tensor:
    """All share one basis, so like features get like colours."""
    return Palette(patches)(patches)
