"""Noise on cached features. Clean renders have none, and a head learns to rely on that."""

import torch
from torch import Tensor, nn

MOST_FADING = 0.6
MIXED_SHARE = 0.5
NOISE_VECTORS = 512


def disturbed(tokens: Tensor, projection: nn.Linear, strength: float) -> Tensor:
    """(B, cameras, N, width), made from the batch alone: no other appearance is seen.

    Every step is linear, so it is done after `projection`, where it costs a third as much.
    """
    frames, cameras, places, _ = tokens.shape
    strays = tokens.roll(1, 0)[:, :, torch.randperm(places)]  # another frame's, out of place
    gaussian = projection(torch.randn(NOISE_VECTORS, projection.in_features).to(tokens))
    chosen = torch.randint(NOISE_VECTORS, (frames, cameras, places)).to(tokens.device)
    noise = nn.functional.embedding(chosen, gaussian).add(strays, alpha=MIXED_SHARE)
    level = 2 * strength * torch.rand(frames, 1, 1, 1).to(tokens)
    # Towards what is usually seen at each place, as an object does when it is hard to make out.
    fading = MOST_FADING * min(strength, 1) * torch.rand(frames, cameras, 1, 1).to(tokens)
    return tokens.addcmul(level, noise).lerp(tokens.mean(dim=0), fading)
