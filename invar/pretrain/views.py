"""Multi-crop augmentation for the teacher and the student, in batches on the training device.

This is our own code because the student's windows must line up with the teacher's patches. The
randomness arrives with each sample, as uniforms in [0, 1), so a sample's crops are the same on
whichever rank it lands, and after any resume.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional

from invar.encoder.vit import normalize
from invar.pretrain.compositing import Compositor
from invar.pretrain.config import UNIFORMS_PER_COMPOSITE, UNIFORMS_PER_CROP, ViewsConfig
from invar.pretrain.loader.batches import Batch
from invar.pretrain.loader.masks import SCENERY
from invar.pretrain.losses.base import PatchPixels, Windows

MAX_ASPECT = 4 / 3
MASK_SAMPLES = 7  # along each side of a patch


class Views(NamedTuple):
    """The normalized crops of one batch."""

    teacher: Tensor  # (T, B, 3, S, S), from the clean frame
    student: list[Tensor]  # each (V, B, 3, s, s), from the randomized frame
    windows: list[Windows | None]  # for each of `student`, if it is aligned


@dataclass(frozen=True)
class MultiCrop:
    """The transform from a batch of frames to the teacher's and the student's crops."""

    config: ViewsConfig
    patch_size: int
    compositor: Compositor | None = None

    def at_step(self, step: int) -> "MultiCrop":
        return replace(self, config=self.config.at_step(step))

    def __call__(self, batch: Batch) -> Views:
        config = self.config
        mirror = config.flip & (batch.uniforms[:, 0] < 0.5)
        counts = [crops.count for crops in (config.teacher, *config.student)]
        box_uniforms = batch.uniforms[:, 1 : config.num_box_uniforms]
        box_uniforms = rearrange(box_uniforms, "b (v k) -> v b k", k=UNIFORMS_PER_CROP)
        teacher_uniforms, *student_uniforms = box_uniforms.split(counts)
        remaining = batch.uniforms[:, config.num_box_uniforms :]
        composite_uniforms = iter(remaining.split(UNIFORMS_PER_COMPOSITE, dim=1))

        clean = rearrange(batch.teacher, "b h w c -> b c h w").float()
        randomized = rearrange(batch.student, "b h w c -> b c h w").float()
        teacher_boxes = _random_boxes(teacher_uniforms, config.teacher.scale, mirror)
        teacher = _crop(clean, teacher_boxes, config.teacher.size) / 255
        views = Views(normalize(teacher), [], [])
        for crops, uniforms in zip(config.student, student_uniforms, strict=True):
            windows = None
            if crops.aligned:
                boxes, windows = self._aligned_boxes(uniforms, teacher_boxes, crops.size)
            else:
                boxes = _random_boxes(uniforms, crops.scale, mirror)
            pixels = _crop(clean if crops.clean else randomized, boxes, crops.size) / 255
            has_backdrop = is_anchored = pixels.new_zeros(pixels.shape[:2], dtype=torch.bool)
            reference = _crop(clean, boxes, crops.size) / 255 if batch.masks else pixels
            if self.compositor and batch.masks and not crops.clean:
                alpha = _crop((batch.masks.part_ids[:, None] != SCENERY).float(), boxes, crops.size)
                composites = [
                    self.compositor(*layers, batch.masks.is_real, next(composite_uniforms))
                    for layers in zip(reference, pixels, alpha, strict=True)
                ]
                pixels, has_backdrop, reference, is_anchored = map(
                    torch.stack, zip(*composites, strict=True)
                )
                if config.anchors_backdrops:
                    views = views._replace(teacher=normalize(reference))
            if windows and batch.masks:
                samples = crops.size // self.patch_size * MASK_SAMPLES
                ids = _crop(batch.masks.part_ids[:, None].float(), boxes, samples, "nearest")
                colors = functional.interpolate(reference, (3, samples, samples), mode="area")
                known = PatchPixels(
                    _by_patch(ids)[..., 0].long(), has_backdrop, is_anchored, _by_patch(colors)
                )
                windows = windows._replace(pixels=known)
            views.student.append(normalize(pixels))
            views.windows.append(windows)
        return views

    def _aligned_boxes(
        self, uniforms: Tensor, teacher_boxes: Tensor, size: int
    ) -> tuple[Tensor, Windows]:
        """Windows of `size` pixels, at random whole-patch offsets in the teacher's crops."""
        grid = self.config.teacher.size // self.patch_size
        side = size // self.patch_size
        teacher_crops = [index % len(teacher_boxes) for index in range(len(uniforms))]
        origin, extent = torch.stack([teacher_boxes[i] for i in teacher_crops]).split(2, dim=-1)
        offset = (uniforms[..., :2] * (grid - side + 1)).floor().clamp(max=grid - side)  # (V, B, 2)
        boxes = torch.cat([origin + extent * offset / grid, extent * side / grid], dim=-1)
        steps = torch.arange(side, device=uniforms.device)
        corner = (offset[..., 1] * grid + offset[..., 0]).long()
        patch_index = corner[..., None] + (steps[:, None] * grid + steps).flatten()
        return boxes, Windows(teacher_crops, patch_index)


def _by_patch(crops: Tensor) -> Tensor:
    """(V, B, C, H, W) -> (V, B, n, samples, C), where a patch is MASK_SAMPLES wide."""
    return rearrange(
        crops, "v b c (h y) (w x) -> v b (h w) (y x) c", y=MASK_SAMPLES, x=MASK_SAMPLES
    )


def _random_boxes(uniforms: Tensor, scale: tuple[float, float], mirror: Tensor) -> Tensor:
    """(V, B, 4): x, y, width, height as shares of the frame. A mirrored box has negative width."""
    area = scale[0] + (scale[1] - scale[0]) * uniforms[..., 0]
    # The aspect ratio is limited to those at which that area fits inside the frame.
    aspect = torch.exp((2 * uniforms[..., 1] - 1) * (-area.log()).clamp(max=math.log(MAX_ASPECT)))
    width = (area * aspect).sqrt()
    height = (area / aspect).sqrt()
    x = uniforms[..., 2] * (1 - width)
    y = uniforms[..., 3] * (1 - height)
    return torch.stack([x + width * mirror, y, torch.where(mirror, -width, width), height], dim=-1)


def _crop(frames: Tensor, boxes: Tensor, size: int, mode: str = "bilinear") -> Tensor:
    """Cut every crop of every frame in one call, by stacking a frame's crops into one tall grid."""
    centers = (torch.arange(size, device=frames.device) + 0.5) / size
    x = 2 * (boxes[..., 0, None] + boxes[..., 2, None] * centers) - 1
    y = 2 * (boxes[..., 1, None] + boxes[..., 3, None] * centers) - 1
    grid = torch.stack(torch.broadcast_tensors(x[..., None, :], y[..., :, None]), dim=-1)
    grid = rearrange(grid, "v b h w xy -> b (v h) w xy")
    crops = functional.grid_sample(frames, grid, mode, "border", align_corners=False)
    return rearrange(crops, "b c (v h) w -> v b c h w", h=size)
