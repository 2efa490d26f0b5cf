"""Feature-space augmentation. Clean renders have no noise, and a head learns to rely on that."""

import torch
from torch import Tensor, nn

MAX_FADING = 0.6
MIXED_PATCH_WEIGHT = 0.5
NOISE_VECTORS = 512


def augment_tokens(tokens: Tensor, projection: nn.Linear, strength: float) -> Tensor:
    """Add Gaussian noise and another frame's shuffled patches, and fade towards the batch's mean.

    `tokens` are (B, cameras, N, width). Only the batch is used, so no other appearance is seen.
    Every step is linear, so it is done after `projection`, where it costs a third as much.
    """
    frames, cameras, patches, _ = tokens.shape
    shuffled = tokens.roll(1, 0)[:, :, torch.randperm(patches)]
    gaussian = projection(torch.randn(NOISE_VECTORS, projection.in_features).to(tokens))
    indices = torch.randint(NOISE_VECTORS, (frames, cameras, patches)).to(tokens.device)
    noise = nn.functional.embedding(indices, gaussian).add(shuffled, alpha=MIXED_PATCH_WEIGHT)
    level = 2 * strength * torch.rand(frames, 1, 1, 1).to(tokens)
    # An object that is hard to make out also fades into what is usually at its position.
    fading = MAX_FADING * min(strength, 1) * torch.rand(frames, cameras, 1, 1).to(tokens)
    return tokens.addcmul(level, noise).lerp(tokens.mean(dim=0), fading)
