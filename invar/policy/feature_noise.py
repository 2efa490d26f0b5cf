"""Feature-space augmentation. Clean renders have no noise, and a head learns to rely on that."""

import torch
from torch import Tensor, nn

MAX_FADING = 0.6
MIXED_PATCH_WEIGHT = 0.5
NOISE_VECTORS = 512
FULL_NOISE_SHARE = 0.18  # Views of an arm at a table have more than this, and Push-T's have half.
MIN_NOISE_SCALE = 0.5


def noise_scale(varying_share: float) -> float:
    """How much of the noise to add, given the share of the features' variance between frames.

    The noise is relative to their whole variance, so it drowns the signal of a mostly still scene.
    """
    return min(1, max(MIN_NOISE_SCALE, varying_share / FULL_NOISE_SHARE))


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
