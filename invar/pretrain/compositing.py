"""Domain randomization on the training device, so that one render gives a new view at each step.

The foreground is relit and pasted over a cluttered backdrop, and then the whole composite goes
through one camera model. Like the crops, it takes its random numbers from the sample.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from invar.pretrain import backdrops, photometric
from invar.pretrain.config import CompositingConfig

NOISE_FIELDS = 64
# Real frames mostly keep their background, since the policy will run in that room.
REAL_BACKDROP_FACTOR = 0.3
TEXTURED_SHARE = 0.5  # The foreground of these takes on the texture of a backdrop.
OCCLUDED_SHARE = 0.5  # These have blobs and cables in front, as on a real robot.


class BatchRandom:
    """A random generator that hands out each sample's uniforms in turn, as (B, 1, 1, 1)."""

    def __init__(self, uniforms: Tensor) -> None:
        self.columns = iter(uniforms.T[..., None, None, None])

    def uniform(self, low: float = 0, high: float = 1) -> Tensor:
        return low + (high - low) * next(self.columns)

    def log_uniform(self, limit: float) -> Tensor:
        """A factor from 1 / limit to limit."""
        return self.uniform(-math.log(limit), math.log(limit)).exp()

    def bernoulli(self, probability: float | Tensor) -> Tensor:
        return self.uniform() < probability


class Composite(NamedTuple):
    """A batch of augmented crops."""

    pixels: Tensor  # (B, 3, S, S)
    has_backdrop: Tensor  # (B,): whether the scenery was replaced
    reference: Tensor  # (B, 3, S, S): the clean crop, over the same backdrop if it is anchored
    is_anchored: Tensor  # (B,)


class Compositor:
    """The augmentation that composites a crop's foreground over backdrops kept on the device."""

    def __init__(
        self, config: CompositingConfig, photos: Tensor | None, device: torch.device
    ) -> None:
        self.config = config
        self.photo_count = 0 if photos is None else len(photos)
        rooms = backdrops.load_rooms()
        self.pictures = (rooms if photos is None else torch.cat([rooms, photos])).to(device)
        self.smooth_noise = backdrops.smooth_noise(NOISE_FIELDS, 7, seed=0).to(device)
        self.white_noise = backdrops.smooth_noise(NOISE_FIELDS, backdrops.SIDE, seed=1).to(device)

    def __call__(
        self, clean: Tensor, randomized: Tensor, alpha: Tensor, is_real: Tensor, uniforms: Tensor
    ) -> Composite:
        """Crops are (B, 3, S, S) in [0, 1], and `alpha` is their foreground, (B, 1, S, S)."""
        config = self.config
        random = BatchRandom(uniforms)
        size = clean.shape[-1]
        is_real = is_real[:, None, None, None]

        foreground = _random_color_grade(randomized, random, strength=1.5)
        pattern = photometric.gray(self._backdrop(random, size))
        pattern = pattern - pattern.mean(dim=(2, 3), keepdim=True)
        contrast = random.bernoulli(TEXTURED_SHARE) * random.uniform(0, 0.8) * ~is_real
        foreground = (foreground + contrast * pattern * (0.3 + foreground)).clamp(0, 1)

        region = self._noise_field(random, size) > random.uniform(-0.5, 1.5)
        backdrop = torch.where(region, self._backdrop(random, size), self._backdrop(random, size))
        replaced = random.bernoulli(config.backdrop * torch.where(is_real, REAL_BACKDROP_FACTOR, 1))
        pixels = torch.where(replaced, backdrop.lerp(foreground, alpha), foreground)

        blobs = (8 * (self._noise_field(random, size) - random.uniform(1.1, 2.0))).clamp(0, 1)
        # A level set of a smooth field is a winding line, and a second field breaks it up.
        level = (self._noise_field(random, size) - random.uniform(-1, 1)).abs()
        cables = (2 - 2 * level / random.uniform(0.03, 0.09)).clamp(0, 1)
        cables = cables * (self._noise_field(random, size) > 0.3)
        occluders = torch.maximum(blobs, cables) * random.bernoulli(OCCLUDED_SHARE)
        pixels = pixels.lerp(self._backdrop(random, size) * random.uniform(0.1, 1), occluders)

        is_clean = random.bernoulli(config.clean)
        pixels = torch.where(is_clean, clean, self._camera(pixels, random))
        has_backdrop = replaced & ~is_clean
        is_anchored = has_backdrop & random.bernoulli(config.anchored)
        reference = torch.where(is_anchored, backdrop.lerp(clean, alpha), clean)
        return Composite(pixels, has_backdrop.flatten(), reference, is_anchored.flatten())

    def _camera(self, pixels: Tensor, random: BatchRandom) -> Tensor:
        """Apply one camera to all layers, so that sharpness and noise do not tell them apart."""
        pixels = _random_color_grade(pixels, random, strength=1.4)
        pixels = pixels.lerp(random.uniform(), random.uniform(-0.4, 0.3).clamp(min=0))  # glare
        pixels = photometric.blur(pixels, random.uniform(0.2, 1.2))
        noise = _random_crop(self.white_noise, random.uniform(), random, pixels.shape[-1], zoom=2)
        pixels = pixels + random.uniform(0, 0.03) * noise
        return photometric.jpeg_artifacts(pixels, 0.015 * random.log_uniform(4))

    def _backdrop(self, random: BatchRandom, size: int) -> Tensor:
        photos = self.photo_count / len(self.pictures)  # They are the last share of the pictures.
        is_photo = random.bernoulli(self.config.photo_share if self.photo_count else 0)
        position = random.uniform()
        position = torch.where(is_photo, 1 - photos * (1 - position), (1 - photos) * position)
        zoom = 1.6 * random.log_uniform(1.6)
        # Enlarged for a big crop, a backdrop would be told from the foreground by its blur.
        zoom = (zoom * min(1, backdrops.SIDE / 2 / size)).clamp(min=1)
        return _random_crop(self.pictures, position, random, size, zoom) / 255

    def _noise_field(self, random: BatchRandom, size: int) -> Tensor:
        return _random_crop(self.smooth_noise, random.uniform(), random, size, zoom=1.3)


def _random_color_grade(pixels: Tensor, random: BatchRandom, strength: float) -> Tensor:
    tint = torch.cat([random.log_uniform(strength**0.25) for _ in range(3)], dim=1)
    gain = tint * random.log_uniform(strength)
    gamma = random.log_uniform(strength)
    return photometric.color_grade(pixels, gain, gamma, saturation=random.log_uniform(strength))


def _random_crop(
    bank: Tensor, position: Tensor, random: BatchRandom, size: int, zoom: float | Tensor
) -> Tensor:
    """(B, C, size, size): 1 / zoom of the picture at `position`, from 0 to 1, along `bank`."""
    chosen = bank[(position.flatten() * len(bank)).long().clamp(max=len(bank) - 1)]
    ramp = torch.linspace(-1, 1, size, device=bank.device)
    mirror = 2 * random.bernoulli(0.5) - 1
    x = mirror * ramp / zoom + random.uniform(-1, 1) * (1 - 1 / zoom)
    y = ramp[:, None] / zoom + random.uniform(-1, 1) * (1 - 1 / zoom)
    grid = torch.stack(torch.broadcast_tensors(x[:, 0], y[:, 0]), dim=-1)
    pictures = chosen.movedim(-1, 1).float()
    return functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
