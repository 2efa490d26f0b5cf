"""Turning camera frames into patch features, in the same way in training and on the robot."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from invar.encoder import Encoder
from invar.encoder.acceleration import autocast, has_bf16
from invar.encoder.frames import Range, channels_first, check_range, to_unit_range
from invar.encoder.loading import load_backbone
from invar.encoder.vit import weights_hash

CPU_PIXELS_PER_BATCH = 32 * 112 * 112  # Larger batches fall out of the processor's caches.


class FeatureExtractor(nn.Module):
    """A frozen encoder, with the resizing and the precision that a policy uses it at."""

    def __init__(
        self,
        name: str | os.PathLike[str],
        device: torch.device,
        precision: str = "fp32",
        input_range: Range | None = None,
    ) -> None:
        super().__init__()
        backbone = load_backbone(name)
        self.name = backbone.name
        self.weights_hash = weights_hash(backbone.vit)
        self.encoder = Encoder(backbone.vit, (0, 1)).to(device)
        self.input_range = check_range(input_range)
        self.bf16 = has_bf16(device) if precision == "auto" else precision == "bf16"

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def frame_size(self, shorter_side: int, aspect: float) -> tuple[int, int]:
        """The (height, width) in whole patches that is nearest to this side and aspect ratio."""
        patch = self.encoder.patch_size
        shorter = max(1, round(shorter_side / patch))
        return round(shorter * max(1, 1 / aspect)) * patch, round(shorter * max(1, aspect)) * patch

    def forward(self, cameras: Sequence[Any], size: tuple[int, int]) -> Tensor:
        """Encode each camera's (..., H, W, 3), of any size, into (..., cameras, h, w, dim)."""
        pixels = torch.stack([self._resize(frames, size) for frames in cameras], dim=-4)
        flat = pixels.flatten(0, -4)
        cpu_batch_size = max(1, CPU_PIXELS_PER_BATCH // (size[0] * size[1]))
        micro_batches = flat.split(cpu_batch_size) if self.device.type == "cpu" else [flat]
        with autocast(self.device, self.bf16):
            patches = torch.cat([self.encoder(batch).patches for batch in micro_batches])
        return patches.float().unflatten(0, pixels.shape[:-3])

    def _resize(self, frames: Any, size: tuple[int, int]) -> Tensor:
        pixels = to_unit_range(channels_first(frames).to(self.device), self.input_range)
        if pixels.shape[-2:] == size:
            return pixels
        height, width = pixels.shape[-2:]
        if abs(width / height * size[0] - size[1]) > self.encoder.patch_size:
            warnings.warn(
                f"Frames of {height}x{width} are being stretched to the policy's {size[0]}x"
                f"{size[1]}. Crop them to those proportions.",
                stacklevel=2,
            )
        flat = pixels.reshape(-1, *pixels.shape[-3:])
        flat = functional.interpolate(flat, size, mode="bilinear", antialias=True)
        return flat.view(*pixels.shape[:-2], *size)
