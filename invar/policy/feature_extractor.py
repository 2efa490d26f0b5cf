"""Turning camera frames into patch features, in the same way in training and on the robot."""

import math
import os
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
from invar.policy.records import FrameSize

CPU_PIXELS_PER_BATCH = 32 * 112 * 112  # Larger batches fall out of the processor's caches.
RESIZED_PIXELS = 2_000_000
MAX_NATIVE_SIDE = 8192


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
        self.backbone = backbone
        self.name = backbone.name
        self.weights_hash = weights_hash(backbone.vit)
        self.encoder = Encoder(backbone.vit, (0, 1)).to(device)
        self.input_range = check_range(input_range)
        self.bf16 = has_bf16(device) if precision == "auto" else precision == "bf16"

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def frame_size(self, shorter_side: int, aspect: float) -> FrameSize:
        """The (height, width) in whole patches that is nearest to this side and aspect ratio."""
        patch = self.encoder.patch_size
        shorter = max(1, round(shorter_side / patch))
        return round(shorter * max(1, 1 / aspect)) * patch, round(shorter * max(1, aspect)) * patch

    def grids(self, sizes: Sequence[FrameSize]) -> list[FrameSize]:
        """The rows and columns of patches in a frame of each size."""
        patch = self.encoder.patch_size
        return [(height // patch, width // patch) for height, width in sizes]

    def output_shape(self, sizes: Sequence[FrameSize]) -> tuple[int, ...]:
        """The shape of one step's features: (cameras, h, w, dim).

        Where the cameras' sizes differ, each one's patches are a single row, which is padded.
        """
        grids = self.grids(sizes)
        grid = grids[0] if len(set(grids)) == 1 else (1, max(map(math.prod, grids)))
        return len(sizes), *grid, self.encoder.dim

    def forward(self, cameras: Sequence[Any], sizes: Sequence[FrameSize]) -> Tensor:
        """Resize each camera's (..., H, W, 3) to its size, and encode it: (..., *output_shape)."""
        pixels = list(map(self._resize, cameras, sizes))
        if len(set(sizes)) == 1:
            return self._encode(torch.stack(pixels, dim=-4))
        return stack_cameras(list(map(self._encode, pixels)))

    def has_proportions(self, native: Sequence[int], size: FrameSize) -> bool:
        """Whether frames of the `native` (height, width) fit `size` to within a patch."""
        scale = min(size) / native[size.index(min(size))]
        errors = [abs(scale * given - wanted) for given, wanted in zip(native, size, strict=True)]
        return max(errors) <= self.encoder.patch_size

    def _encode(self, pixels: Tensor) -> Tensor:
        flat = pixels.reshape(-1, *pixels.shape[-3:])
        cpu_batch_size = max(1, CPU_PIXELS_PER_BATCH // math.prod(pixels.shape[-2:]))
        micro_batches = flat.split(cpu_batch_size) if self.device.type == "cpu" else [flat]
        with autocast(self.device, self.bf16):
            patches = torch.cat([self.encoder(batch).patches for batch in micro_batches])
        return patches.float().reshape(*pixels.shape[:-3], *patches.shape[1:])

    def _resize(self, frames: Any, size: FrameSize) -> Tensor:
        pixels = as_tensor(frames)
        flat = pixels.reshape(-1, *pixels.shape[-3:])
        resized = []
        # Only a few large frames are floats at a time.
        for batch in flat.split(max(1, RESIZED_PIXELS // math.prod(pixels.shape[-2:]))):
            floats = to_unit_range(batch.to(self.device), self.input_range)
            if floats.shape[-2:] != size:
                floats = functional.interpolate(floats, size, mode="bilinear", antialias=True)
            resized.append(floats)
        return torch.cat(resized).reshape(*pixels.shape[:-2], *size)


def stack_cameras(cameras: Sequence[Tensor]) -> Tensor:
    """Stack each camera's (..., h, w, dim) patches as `FeatureExtractor.output_shape` says."""
    grids = {(patches.shape[-3], patches.shape[-2]) for patches in cameras}
    if len(grids) == 1:
        return torch.stack(list(cameras), dim=-4)
    places = max(map(math.prod, grids))
    rows = []
    for grid in cameras:
        patches = grid.flatten(-3, -2)
        # The head subtracts each frame's mean patch, which padding with it leaves unchanged.
        mean = patches.mean(dim=-2, keepdim=True)
        padding = mean.expand(*mean.shape[:-2], places - patches.shape[-2], -1)
        rows.append(torch.cat([patches, padding], dim=-2))
    return torch.stack(rows, dim=-3).unsqueeze(-3)


def as_tensor(frames: Any) -> Tensor:
    """(..., 3, H, W). Frames may be larger than an encoder takes, since they are shrunk first."""
    return channels_first(frames, MAX_NATIVE_SIDE)
