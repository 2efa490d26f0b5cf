"""Domain randomization on the training device, so that one render gives a new view at each step.

The foreground is relit and pasted over a cluttered backdrop, and then the whole composite goes
through one camera model. Like the crops, it takes its random numbers from the sample.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Share, Text, settings
from invar.pretrain import backdrops, photometric

DRAWS_PER_COMPOSITE = 96
NOISE_FIELDS = 64
REAL_BACKDROP_SHARE = 0.3  # of the usual, since a real frame's own scenery is what will be met
TEXTURED_SHARE = 0.5  # whose foreground takes on the texture of a backdrop
OCCLUDED_SHARE = 0.5  # with blobs and cables in front, as on a real robot


@settings
class CompositingConfig:
    photos: Text | None = None
    """A folder of photographs of cluttered places, to use beside the rendered rooms."""
    photo_share: Share = 0.5
    """The share of the backdrops that come from that folder."""
    clean: Share = 0.125
    """The share of the student's crops that show the clean render, as a policy will see it."""
    backdrop: Share = 0.85
    """Of the others, the share whose scenery is replaced."""


class Uniforms:
    """Deals out each sample's random numbers in turn, shaped to broadcast over pixels."""

    def __init__(self, draws: Tensor) -> None:
        self.columns = iter(draws.T[..., None, None, None])

    def between(self, low: float = 0, high: float = 1) -> Tensor:
        return low + (high - low) * next(self.columns)

    def factor(self, most: float) -> Tensor:
        """Log-uniform, from 1 / most to most."""
        return self.between(-math.log(most), math.log(most)).exp()

    def chance(self, share: float | Tensor) -> Tensor:
        return self.between() < share


class Compositor:
    """Holds the backdrops on the device, and makes the student's crops from them."""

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
        self, clean: Tensor, randomized: Tensor, foreground: Tensor, is_real: Tensor, draws: Tensor
    ) -> Tensor:
        """Crops are (B, 3, S, S) in [0, 1], and `foreground` is their (B, 1, S, S) alpha."""
        config = self.config
        random = Uniforms(draws)
        size = clean.shape[-1]
        is_real = is_real[:, None, None, None]

        subject = _regrade(randomized, random, strength=1.5)
        pattern = photometric.grey(self._picture(random, size))
        pattern = pattern - pattern.mean(dim=(2, 3), keepdim=True)
        contrast = random.chance(TEXTURED_SHARE) * random.between(0, 0.8) * ~is_real
        subject = (subject + contrast * pattern * (0.3 + subject)).clamp(0, 1)

        region = self._field(random, size) > random.between(-0.5, 1.5)
        backdrop = torch.where(region, self._picture(random, size), self._picture(random, size))
        replaced = random.chance(config.backdrop * torch.where(is_real, REAL_BACKDROP_SHARE, 1))
        pixels = torch.where(replaced, backdrop.lerp(subject, foreground), subject)

        blobs = (8 * (self._field(random, size) - random.between(1.1, 2.0))).clamp(0, 1)
        # A level set of a smooth field is a winding line, and a second field breaks it up.
        level = (self._field(random, size) - random.between(-1, 1)).abs()
        cables = (2 - 2 * level / random.between(0.03, 0.09)).clamp(0, 1)
        cables = cables * (self._field(random, size) > 0.3)
        occluders = torch.maximum(blobs, cables) * random.chance(OCCLUDED_SHARE)
        pixels = pixels.lerp(self._picture(random, size) * random.between(0.1, 1), occluders)

        return torch.where(random.chance(config.clean), clean, self._camera(pixels, random))

    def _camera(self, pixels: Tensor, random: Uniforms) -> Tensor:
        """One pass over everything, so that sharpness and noise do not tell the layers apart."""
        pixels = _regrade(pixels, random, strength=1.4)
        pixels = pixels.lerp(random.between(), random.between(-0.4, 0.3).clamp(min=0))  # glare
        pixels = photometric.blur(pixels, random.between(0.2, 1.2))
        noise = _crop(self.white_noise, random.between(), random, pixels.shape[-1], zoom=2)
        pixels = pixels + random.between(0, 0.03) * noise
        return photometric.compress(pixels, 0.015 * random.factor(4))

    def _picture(self, random: Uniforms, size: int) -> Tensor:
        photos = self.photo_count / len(self.pictures)
        is_photo = random.chance(self.config.photo_share if self.photo_count else 0)
        place = random.between()
        place = torch.where(is_photo, 1 - photos * (1 - place), (1 - photos) * place)
        return _crop(self.pictures, place, random, size, 1.6 * random.factor(1.6)) / 255

    def _field(self, random: Uniforms, size: int) -> Tensor:
        return _crop(self.smooth_noise, random.between(), random, size, zoom=1.3)


def _regrade(pixels: Tensor, random: Uniforms, strength: float) -> Tensor:
    tint = torch.cat([random.factor(strength**0.25) for _ in range(3)], dim=1)
    gain = tint * random.factor(strength)
    return photometric.grade(pixels, gain, random.factor(strength), random.factor(strength))


def _crop(bank: Tensor, place: Tensor, random: Uniforms, size: int, zoom: float | Tensor) -> Tensor:
    """(B, C, size, size): from the picture at a share `place` through `bank`, 1 / zoom across."""
    chosen = bank[(place.flatten() * len(bank)).long().clamp(max=len(bank) - 1)]
    ramp = torch.linspace(-1, 1, size, device=bank.device)
    mirror = 2 * random.chance(0.5) - 1
    x = mirror * ramp / zoom + random.between(-1, 1) * (1 - 1 / zoom)
    y = ramp[:, None] / zoom + random.between(-1, 1) * (1 - 1 / zoom)
    grid = torch.stack(torch.broadcast_tensors(x[:, 0], y[:, 0]), dim=-1)
    pictures = chosen.movedim(-1, 1).float()
    return functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
