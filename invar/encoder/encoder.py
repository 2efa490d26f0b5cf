"""The frozen encoder, as a torch module for use inside a policy."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import nn

from invar.encoder import frozen
from invar.encoder.frames import Range, channels_first, check_range, fit_to_grid, to_unit_range
from invar.encoder.vit import Features, normalize, patch_size, run_vit

# Long clips are encoded in micro-batches, so that activations stay within about a gigabyte.
MICRO_BATCH_PIXELS = 256 * 224 * 224
# Checking the weights makes the host wait for a GPU, so there only one call in this many does.
CHECK_EVERY = 100


class Encoder(nn.Module):
    """A frozen ViT. Make one with `invar.load`.

    Attributes:
        dim: The length of each feature vector.
        patch_size: Pixels along each side of a patch.
        input_range: The (low, high) of float frames, or None if only uint8 is taken.
    """

    def __init__(self, vit: Any, input_range: Range | None = None) -> None:
        super().__init__()
        self.vit = vit.requires_grad_(False)
        self.dim: int = vit.embed_dim
        self.patch_size = patch_size(vit)
        self.input_range = check_range(input_range)
        self._calls = 0
        frozen.watch(vit)
        self.eval()

    @torch.no_grad()
    def forward(self, frames: Any) -> Features:
        """Encode RGB frames, (..., H, W, 3) or (..., 3, H, W), from NumPy or torch.

        Frames are resized to the nearest multiple of `patch_size`, and never cropped.
        """
        if not torch.compiler.is_compiling():
            if self.vit.patch_embed.proj.weight.is_cpu or self._calls % CHECK_EVERY == 0:
                frozen.check_unchanged(self.vit)
            self._calls += 1
        frames = channels_first(frames)
        *leading, _, height, width = frames.shape
        batch_size = max(1, MICRO_BATCH_PIXELS // (height * width))
        outputs = map(self._encode, frames.reshape(-1, 3, height, width).split(batch_size))
        cls, patches = map(torch.cat, zip(*outputs, strict=True))
        return Features(cls.view(*leading, self.dim), patches.view(*leading, *patches.shape[1:]))

    def _encode(self, frames: torch.Tensor) -> Features:
        weight = self.vit.patch_embed.proj.weight
        pixels = to_unit_range(frames.to(weight.device), self.input_range).contiguous()
        pixels = normalize(fit_to_grid(pixels, self.patch_size)).to(weight.dtype)
        if not len(pixels):
            grid = [side // self.patch_size for side in pixels.shape[2:]]
            return Features(pixels.new_empty(0, self.dim), pixels.new_empty(0, *grid, self.dim))
        return run_vit(self.vit, pixels)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, even when a policy that holds the encoder calls `train`."""
        frozen.check_unchanged(self.vit)
        return super().train(False)

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """Skip the ViT, so that `policy.apply(init_weights)` does not wipe it."""
        fn(self)
        return self
