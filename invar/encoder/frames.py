"""The input contract: which frames are taken, and how they become pixels for a ViT."""

import warnings
from typing import Any

import numpy as np
import torch
from PIL import ImageOps
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional

from invar._utils.images import to_rgb
from invar.errors import InvarError

MAX_SIDE = 2048
# Resampling and augmentation overshoot a little. A wrong range overshoots by far more.
RANGE_SLACK = 0.15
DARKEST = 1.001 / 255  # No pixel of a frame that was divided by 255 once too often is brighter.
# Averaging up to 17 pixels of a black frame's noise can give no more levels than 18.
MAX_DARK_LEVELS = 18

Range = tuple[float, float]


def check_range(input_range: Any) -> Range | None:
    """Validate a user's `input_range`, and return it as two floats."""
    if input_range is None:
        return None
    try:
        low, high = map(float, input_range)
    except (TypeError, ValueError):
        low = high = 0
    if not -np.inf < low < high < np.inf:
        raise InvarError(f"input_range is {input_range!r}. Give (low, high), such as (0, 1).")
    return low, high


def channels_first(frames: Any, max_side: int = MAX_SIDE) -> Tensor:
    """Convert frames in any accepted form to a (..., 3, H, W) tensor of the same dtype."""
    if not isinstance(frames, Tensor):
        frames = _to_tensor(frames)
    shape = tuple(frames.shape)
    if len(shape) < 3 or 3 not in (shape[-1], shape[-3]):
        raise InvarError(
            f"Frames have shape {shape}, but must be RGB: (..., H, W, 3) or (..., 3, H, W). "
            "Drop an alpha channel, or repeat a gray one three times."
        )
    frames = frames.movedim(-1, -3) if shape[-1] == 3 else frames
    height, width = frames.shape[-2:]
    if not (min(height, width) >= 1 and max(height, width) <= max_side):
        raise InvarError(f"Frames are {height}x{width}. Resize them to 1 to {max_side} px a side.")
    return frames


def to_unit_range(frames: Tensor, input_range: Range | None) -> Tensor:
    """Scale uint8 frames, or float frames within `input_range`, to fp32 in [0, 1]."""
    if frames.dtype == torch.uint8:
        return frames.float() / 255
    if not frames.is_floating_point():
        raise InvarError(f"Frames are {frames.dtype}. Convert them to uint8, from 0 to 255.")
    if input_range is None:
        raise InvarError(
            "Frames are floats, whose range cannot be guessed. Pass uint8, or declare it: "
            "invar.load(..., input_range=(0, 1)). Do not normalize them; the encoder does."
        )
    low, high = input_range
    frames = frames.float()
    if frames.numel():
        _check_values(frames, low, high)
    return (frames - low) / (high - low)


def fit_to_grid(pixels: Tensor, patch_size: int) -> Tensor:
    """Resize (B, 3, H, W) so that each side is the nearest multiple of the patch size."""
    sides = list(pixels.shape[2:])
    size = [max(1, (side + patch_size // 2) // patch_size) * patch_size for side in sides]
    if size == sides:
        return pixels
    return functional.interpolate(pixels, size, mode="bilinear", antialias=True)


def _to_tensor(frames: Any) -> Tensor:
    try:
        if isinstance(frames, list | tuple):
            if frames and isinstance(frames[0], Tensor):
                return torch.stack(list(frames))
            frames = [_upright(frame) if isinstance(frame, Image) else frame for frame in frames]
        elif isinstance(frames, Image):
            frames = _upright(frames)
        # Flipped views and read-only buffers are copied, since torch takes neither.
        array = np.require(frames, requirements=["C", "W"])
        return torch.from_numpy(array if min(array.strides, default=0) >= 0 else array.copy())
    except (TypeError, ValueError, RuntimeError):
        raise InvarError(
            f"Frames of type {type(frames).__name__} do not make one array of numbers. Pass a "
            "NumPy array or a tensor, and encode frames of different sizes separately."
        ) from None


def _upright(picture: Image) -> Image:
    return to_rgb(ImageOps.exif_transpose(picture))


def _check_values(frames: Tensor, low: float, high: float) -> None:
    minima, maxima = torch.stack(frames.flatten(1).aminmax(dim=1)).cpu().numpy()
    minimum = float(minima.min())
    maximum = float(maxima.max())
    if not np.isfinite(minimum + maximum):
        raise InvarError("Frames hold NaN or infinity. Check the code that produces them.")
    slack = RANGE_SLACK * (high - low)
    if minimum < low - slack or maximum > high + slack:
        raise InvarError(
            f"Frames run from {minimum:.3g} to {maximum:.3g}, which contradicts input_range="
            f"({low:g}, {high:g}). Correct input_range, and do not normalize frames yourself."
        )
    for index in np.flatnonzero((minima < maxima) & (maxima <= low + DARKEST * (high - low))):
        _check_dark_frame(frames[index], low, high)


def _check_dark_frame(frame: Tensor, low: float, high: float) -> None:
    """Tell a picture that was divided by 255 once too often from what a camera sees in the dark.

    The dark frame holds the levels 0 and 1. The picture holds many multiples of 1/255 of a level.
    """
    steps = (frame - low) * (255 * 255 / (high - low))
    nearest = steps.round()
    if len(nearest.unique()) <= MAX_DARK_LEVELS:
        return
    is_quantized = (steps - nearest).abs().max() < 0.05
    # Resampling blurs the steps, but a dark frame still lies mostly at one of its two levels.
    is_unit_range = high >= 255 and ((nearest > 0) & (nearest < 255)).float().mean() > 0.5
    if is_quantized or is_unit_range:
        raise InvarError(
            f"A frame runs from {float(frame.min()):.3g} to {float(frame.max()):.3g} in fine "
            f"steps, which contradicts input_range=({low:g}, {high:g}): it was divided by 255 once "
            "too often. Remove that division, or correct input_range."
        )
    warnings.warn(
        "invar: a float frame is all but black. Check that it was not divided by 255 twice.",
        stacklevel=1,
    )
