"""Noise on cached features. Clean renders have none, and a head learns to rely on that."""

import torch
from torch import Tensor

MOST_FADING = 0.6
MIXED_SHARE = 0.5


def disturbed(patches: Tensor, strength: float) -> Tensor:
    """(B, cameras, h, w, dim), made from the batch alone: no other appearance is seen."""
    tokens = patches.flatten(2, 3)
    frames, cameras, places, _ = tokens.shape
    centred = tokens - tokens.mean(dim=(0, 2), keepdim=True)
    strays = centred.roll(1, 0)[:, :, torch.randperm(places)]  # another frame's, out of place
    noise = MIXED_SHARE * strays + centred.std() * torch.randn_like(tokens)
    level = 2 * strength * torch.rand(frames, 1, 1, 1).to(tokens)
    # Towards what is usually seen at each place, as an object does when it is hard to make out.
    fading = MOST_FADING * min(strength, 1) * torch.rand(frames, cameras, 1, 1).to(tokens)
    return (tokens + level * noise).lerp(tokens.mean(dim=0), fading).view_as(patches)
