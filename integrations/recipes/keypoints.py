"""One vector for each frame, as most policies take. Copy this file into your project."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import invar


class KeypointEncoder(nn.Module):
    """The frozen encoder, and a learned spatial softmax that keeps where things are."""

    def __init__(
        self,
        name: str = "invar-small-v3",
        input_range: Sequence[float] = (0, 1),
        keypoints: int = 32,
        features: int = 64,
    ) -> None:
        super().__init__()
        self.encoder = invar.load(name, input_range=(input_range[0], input_range[1]))
        self.heatmaps = nn.Linear(self.encoder.dim, keypoints)
        self.out = nn.Linear(2 * keypoints, features)

    def forward(self, frames: Tensor) -> Tensor:
        """Encode frames, (..., 3, H, W) or (..., H, W, 3), as (..., features)."""
        patches = self.encoder(frames).patches  # (..., h, w, dim)
        rows, columns = (torch.linspace(-1, 1, side) for side in patches.shape[-3:-1])
        positions = torch.cartesian_prod(rows, columns).to(patches)  # (h * w, 2)
        weights = self.heatmaps(patches.flatten(-3, -2)).softmax(dim=-2)  # (..., h * w, keypoints)
        return self.out((weights.mT @ positions).flatten(-2))
