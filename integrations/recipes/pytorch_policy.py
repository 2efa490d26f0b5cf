"""Behavior cloning in plain PyTorch."""

from collections.abc import Iterable

import torch
from keypoints import KeypointEncoder
from torch import Tensor, nn


class Policy(nn.Module):
    """An MLP on the keypoints of each camera and the joint positions."""

    def __init__(self, cameras: int, joints: int, encoder: str = "invar-small-v3") -> None:
        super().__init__()
        self.vision = KeypointEncoder(encoder, features=64)
        self.head = nn.Sequential(
            nn.Linear(cameras * 64 + joints, 256), nn.ReLU(), nn.Linear(256, joints)
        )

    def forward(self, frames: Tensor, pose: Tensor) -> Tensor:
        """Predict an action from (B, cameras, H, W, 3) uint8 frames and a (B, joints) pose."""
        return self.head(torch.cat([self.vision(frames).flatten(1), pose], dim=1))


def train(policy: Policy, batches: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
    # The encoder gets no gradient, so the optimiser leaves it alone.
    optimizer = torch.optim.AdamW(policy.parameters(), lr=1e-3)
    policy.train()
    for frames, pose, action in batches:
        optimizer.zero_grad()
        nn.functional.l1_loss(policy(frames, pose), action).backward()
        optimizer.step()
