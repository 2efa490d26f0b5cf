"""Photometric augmentations, for a batch on the training device.

Pixels are (B, 3, H, W) in [0, 1]. Each argument holds one number for each sample, as (B, 1, 1, 1).
"""

import torch
from einops import einsum, rearrange
from torch import Tensor
from torch.nn import functional

BLUR_RADIUS = 3  # px
JPEG_BLOCK = 8


def gray(pixels: Tensor) -> Tensor:
    return pixels.mean(dim=1, keepdim=True)


def color_grade(pixels: Tensor, gain: Tensor, gamma: Tensor, saturation: Tensor) -> Tensor:
    """Change the saturation, gamma and gain. `gain` may differ between the channels."""
    pixels = gray(pixels).lerp(pixels, saturation).clamp(1e-4, 1)
    return (gain * (gamma * pixels.log()).exp()).clamp(0, 1)


def blur(pixels: Tensor, sigma: Tensor) -> Tensor:
    """A Gaussian blur of `sigma` pixels, along one axis and then the other."""
    batch, channels = pixels.shape[:2]
    taps = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=pixels.device)
    kernels = (-0.5 * (taps / sigma) ** 2).softmax(dim=-1).repeat_interleave(channels, dim=0)
    planes = functional.pad(pixels, [BLUR_RADIUS] * 4, "replicate").flatten(0, 1)[None]
    for kernel in (kernels, kernels.mT):
        planes = functional.conv2d(planes, kernel, groups=batch * channels)
    return planes.view_as(pixels)


def jpeg_artifacts(pixels: Tensor, step: Tensor) -> Tensor:
    """Imitate JPEG: round the cosine transform of each 8x8 block to multiples of a step.

    The step is `step` at the lowest frequency. It grows with frequency, and is doubled for color.
    """
    height, width = pixels.shape[-2:]
    padding = (0, -width % JPEG_BLOCK, 0, -height % JPEG_BLOCK)
    padded = functional.pad(pixels, padding, "replicate")
    planes = torch.cat([gray(padded), padded - gray(padded)], dim=1)
    blocks = rearrange(planes, "b c (h y) (w x) -> b c h w y x", y=JPEG_BLOCK, x=JPEG_BLOCK)
    index = torch.arange(JPEG_BLOCK, device=pixels.device)
    basis = functional.normalize((torch.pi * index[:, None] * (index + 0.5) / JPEG_BLOCK).cos())
    is_color = torch.arange(4, device=pixels.device).clamp(max=1).view(4, 1, 1, 1, 1)
    steps = step[..., None, None] * (1 + is_color) * (1 + (index[:, None] + index) / 2)
    spectrum = einsum(blocks, basis, basis, "b c h w y x, u y, v x -> b c h w u v")
    spectrum = (spectrum / steps).round() * steps
    blocks = einsum(spectrum, basis, basis, "b c h w u v, u y, v x -> b c h y w x")
    planes = blocks.reshape(planes.shape)[..., :height, :width]
    return (planes[:, :1] + planes[:, 1:]).clamp(0, 1)
