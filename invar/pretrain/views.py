"""Crops for the teacher and the student, cut in batches on the training device.

The randomness arrives with each sample, as numbers in [0, 1). A sample's crops are therefore the
same on whichever rank it lands, and after any resume.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import torch
from einops import rearrange
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from invar.config import Count, Pixels, Positive, Share, settings
from invar.encoder.vit import normalise
from invar.errors import InvarError
from invar.pretrain.compositing import DRAWS_PER_COMPOSITE, CompositingConfig, Compositor
from invar.pretrain.loader.masks import SCENERY

DRAWS_PER_CROP = 4
MAX_ASPECT = 4 / 3
MASK_SAMPLES = 4  # along each side of a patch
Area = Annotated[Positive, Field(le=1)]


@settings
class Crops:
    count: Annotated[Count, Field(le=32)] = 1
    size: Pixels
    """Pixels along each side: a multiple of the backbone's patch size."""
    scale: tuple[Area, Area] = (0.32, 1.0)
    """The least and the most of the frame's area that a crop covers."""

    def __post_init__(self) -> None:
        if self.scale[0] > self.scale[1]:
            raise ValueError("scale should be [least, most]")


@settings
class StudentCrops(Crops):
    aligned: bool = False
    """Take whole patches from a teacher's crop, as the patch terms need. Ignores `scale`."""
    clean: bool = False
    """Cut these from the frame that the teacher sees."""


@settings
class ViewsConfig:
    teacher: Crops
    student: Annotated[tuple[StudentCrops, ...], Field(min_length=1)]
    frame_size: Pixels = 256
    """Each pair is first cut to a random square, and resized to this."""
    flip: bool = True
    """Mirror half of the pairs, both views alike."""
    focus: Share = 0.0
    """The share of the pairs whose crops are placed over a random part of the foreground."""
    compositing: CompositingConfig | None = None
    """Paste the student's randomized crops over new backdrops at every step."""

    def __post_init__(self) -> None:
        if any(crops.aligned and crops.size > self.teacher.size for crops in self.student):
            raise ValueError("an aligned student crop cannot be larger than the teacher's")

    @property
    def draws(self) -> int:
        """How many random numbers a sample's crops need."""
        composites = sum(crops.count for crops in self.student) if self.compositing else 0
        return self.box_draws + DRAWS_PER_COMPOSITE * composites

    @property
    def box_draws(self) -> int:
        """How many of those, from the first, place the crops."""
        return 1 + DRAWS_PER_CROP * sum(crops.count for crops in (self.teacher, *self.student))

    def check_fits(self, patch_size: int) -> None:
        for crops in (self.teacher, *self.student):
            if crops.size % patch_size:
                nearest = max(1, round(crops.size / patch_size)) * patch_size
                raise InvarError(
                    f"A crop in 'views' is {crops.size} px, which is no multiple of this "
                    f"backbone's {patch_size} px patches. Set its size to {nearest}."
                )


@dataclass(frozen=True)
class Windows:
    """Where one group of aligned student crops lies in the teacher's."""

    source: list[int]  # (V,) which teacher crop
    patches: Tensor  # (V, B, n) indices into that crop's flattened patches
    parts: Tensor | None = None  # (V, B, n, MASK_SAMPLES**2) part codes within each patch


@dataclass(frozen=True)
class Views:
    teacher: Tensor  # (T, B, 3, S, S), from the clean frame
    student: list[Tensor]  # each (V, B, 3, s, s), from the randomized frame
    windows: list[Windows | None]  # for each of `student`


class Masks(NamedTuple):
    """What the simulator knows about a batch's frames."""

    parts: Tensor  # (B, H, W) int16 part codes
    is_real: Tensor  # (B,) whether the student's frame is a photograph


def make_views(
    teacher_frames: Tensor,
    student_frames: Tensor,
    draws: Tensor,
    config: ViewsConfig,
    patch_size: int,
    masks: Masks | None = None,
    compositor: Compositor | None = None,
) -> Views:
    """From frames (B, H, W, 3) in uint8, and `draws` (B, config.draws)."""
    mirror = config.flip & (draws[:, 0] < 0.5)
    counts = [crops.count for crops in (config.teacher, *config.student)]
    teacher_draws, *student_draws = rearrange(
        draws[:, 1 : config.box_draws], "b (v k) -> v b k", k=DRAWS_PER_CROP
    ).split(counts)
    composite_draws = iter(draws[:, config.box_draws :].split(DRAWS_PER_COMPOSITE, dim=1))

    teacher_boxes = _random_boxes(teacher_draws, config.teacher.scale, mirror)
    clean, randomized = _as_floats(teacher_frames), _as_floats(student_frames)
    student, windows = [], []
    for crops, crop_draws in zip(config.student, student_draws, strict=True):
        if crops.aligned:
            grids = config.teacher.size // patch_size, crops.size // patch_size
            boxes, window = _window_boxes(crop_draws, teacher_boxes, *grids)
            if masks:
                window = replace(window, parts=_parts_by_patch(masks.parts, boxes, grids[1]))
        else:
            boxes, window = _random_boxes(crop_draws, crops.scale, mirror), None
        pixels = _cut(clean if crops.clean else randomized, boxes, crops.size) / 255
        if compositor and masks and not crops.clean:
            foreground = _cut((masks.parts[:, None] != SCENERY).float(), boxes, crops.size)
            layers = zip(_cut(clean, boxes, crops.size) / 255, pixels, foreground, strict=True)
            pixels = torch.stack(
                [compositor(*crop, masks.is_real, next(composite_draws)) for crop in layers]
            )
        student.append(normalise(pixels))
        windows.append(window)
    teacher = normalise(_cut(clean, teacher_boxes, config.teacher.size) / 255)
    return Views(teacher, student, windows)


def _parts_by_patch(parts: Tensor, boxes: Tensor, grid: int) -> Tensor:
    codes = _cut(parts[:, None].float(), boxes, grid * MASK_SAMPLES, "nearest").long()
    return rearrange(codes, "v b 1 (h y) (w x) -> v b (h w) (y x)", h=grid, w=grid)


def _as_floats(frames: Tensor) -> Tensor:
    return rearrange(frames, "b h w c -> b c h w").float()


def _random_boxes(draws: Tensor, scale: tuple[float, float], mirror: Tensor) -> Tensor:
    """(V, B, 4): x, y, width, height as shares of the frame. A mirrored box has negative width."""
    area = scale[0] + (scale[1] - scale[0]) * draws[..., 0]
    # Only aspect ratios at which that area fits inside the frame.
    aspect = torch.exp((2 * draws[..., 1] - 1) * (-area.log()).clamp(max=math.log(MAX_ASPECT)))
    width, height = (area * aspect).sqrt(), (area / aspect).sqrt()
    x, y = draws[..., 2] * (1 - width), draws[..., 3] * (1 - height)
    return torch.stack([x + width * mirror, y, torch.where(mirror, -width, width), height], dim=-1)


def _window_boxes(draws: Tensor, outer: Tensor, grid: int, window: int) -> tuple[Tensor, Windows]:
    """Boxes of `window` patches a side, at random whole-patch offsets in the teacher's `grid`."""
    source = [index % len(outer) for index in range(len(draws))]
    origin, size = torch.stack([outer[index] for index in source]).split(2, dim=-1)
    offset = (draws[..., :2] * (grid - window + 1)).floor().clamp(max=grid - window)  # (V, B, 2)
    boxes = torch.cat([origin + size * offset / grid, size * window / grid], dim=-1)
    steps = torch.arange(window, device=draws.device)
    first = (offset[..., 1] * grid + offset[..., 0]).long()
    return boxes, Windows(source, first[..., None] + (steps[:, None] * grid + steps).flatten())


def _cut(frames: Tensor, boxes: Tensor, size: int, mode: str = "bilinear") -> Tensor:
    """Every crop of every frame in one call: a frame's crops are stacked into one tall grid."""
    centres = (torch.arange(size, device=frames.device) + 0.5) / size
    x, y = (
        2 * (boxes[..., axis, None] + boxes[..., axis + 2, None] * centres) - 1 for axis in (0, 1)
    )
    grid = torch.stack(torch.broadcast_tensors(x[..., None, :], y[..., :, None]), dim=-1)
    grid = rearrange(grid, "v b h w xy -> b (v h) w xy")
    crops = functional.grid_sample(frames, grid, mode, "border", align_corners=False)
    return rearrange(crops, "b c (v h) w -> v b c h w", h=size)
