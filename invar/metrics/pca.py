"""PCA visualization: patch features as colors."""

import torch
from torch import Tensor
from torch.nn import functional


class PcaPalette:
    """A map from features to RGB, by the first three principal components of `patches`."""

    def __init__(self, patches: Tensor) -> None:
        flat = functional.normalize(patches.flatten(0, -2).double(), dim=-1)
        self.mean = flat.mean(dim=0)
        flat = flat - self.mean
        basis = torch.linalg.eigh(flat.T @ flat).eigenvectors[:, -3:].flip(-1)
        # An eigenvector's sign is arbitrary, so the skew of its scores fixes it.
        self.basis = basis * (flat @ basis).pow(3).sum(dim=0).sign()
        self.low, self.high = (flat @ self.basis).quantile(flat.new_tensor([0.01, 0.99]), dim=0)

    def __call__(self, patches: Tensor) -> Tensor:
        """Color these features: (..., D) -> (..., 3) in [0, 1]."""
        scores = (functional.normalize(patches.double(), dim=-1) - self.mean) @ self.basis
        return ((scores - self.low) / (self.high - self.low).clamp(min=1e-9)).clamp(0, 1).float()


def pca_colors(patches: Tensor) -> Tensor:
    """Color all the patches by one basis, so that similar features get similar colors."""
    return PcaPalette(patches)(patches)
