"""Pictures to paste behind and over the foreground: procedural ones, and the user's photographs."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional

from invar.corpus.sample import centre_square
from invar.pretrain.data.parts import RealFrames

SIDE = 224
PROCEDURAL_COUNT = 256
MAX_PHOTOS = 2000  # 300 MB on the training device
LEAVES = 120


def load_photos(photos: RealFrames) -> Tensor:
    """(N, SIDE, SIDE, 3) uint8: at most `MAX_PHOTOS` of them, evenly spaced by name."""
    numbers = np.unique(np.linspace(0, photos.count - 1, MAX_PHOTOS).round().astype(int))
    squares = [centre_square(photos.read(number).clean(), SIDE) for number in numbers]
    return torch.from_numpy(np.stack(squares))


def dead_leaves(count: int = PROCEDURAL_COUNT) -> Tensor:
    """(count, SIDE, SIDE, 3) uint8: shaded shapes and lines of all sizes that hide one another.

    The dead leaves model (Lee, Mumford and Huang 2001) has the edge statistics of photographs.
    """
    rng = np.random.default_rng(0)
    return torch.from_numpy(np.stack([_dead_leaves_picture(rng) for _ in range(count)]))


def smooth_noise(count: int, cells: int, seed: int) -> Tensor:
    """(count, SIDE, SIDE, 1): Gaussian random fields that vary over about SIDE / cells pixels."""
    coarse = torch.randn(count, 1, cells, cells, generator=torch.Generator().manual_seed(seed))
    return functional.interpolate(coarse, SIDE, mode="bicubic").movedim(1, -1)


def _dead_leaves_picture(rng: np.random.Generator) -> np.ndarray:
    side = 2 * SIDE  # drawn large and shrunk, since Pillow does not antialias
    leaf_ids = Image.new("L", (side, side))
    draw = ImageDraw.Draw(leaf_ids)
    # Rooms are full of parallel edges, so most leaves share one pair of axes.
    room_axes = _axes(rng, rng.normal(0, 0.3))
    radii = np.sort(side * np.exp(rng.uniform(np.log(0.008), np.log(0.35), LEAVES)))[::-1]
    for leaf, radius in enumerate(radii[: rng.integers(LEAVES // 4, LEAVES)], 1):
        axes = room_axes if rng.random() < 0.6 else _axes(rng, rng.uniform(0, np.pi))
        corners = rng.choice([4, 4, 24])
        angles = 2 * np.pi * (np.arange(corners) + 0.5) / corners
        stretch = np.exp(rng.normal(0, 0.8) * np.array([1, -1]))
        outline = np.stack([np.cos(angles), np.sin(angles)], axis=1) * stretch * radius
        points = (outline @ axes + rng.uniform(0, side, 2)).flatten().tolist()
        if rng.random() < 0.2:
            draw.line(points[: 2 * (corners // 2 + 1)], leaf, int(rng.integers(2, 9)))
        else:
            draw.polygon(points, leaf)

    # Each leaf has a colour, mostly near grey, a gradient of light, and some of a shared grain.
    ids = np.asarray(leaf_ids)
    saturation = 0.25 * rng.random((LEAVES + 1, 1)) ** 3
    colors = rng.beta(0.9, 0.9, (LEAVES + 1, 1)) + saturation * rng.normal(size=(LEAVES + 1, 3))
    sizes = np.append(side, radii)[:, None]
    waves = (rng.normal(0, 1.5, (LEAVES + 1, 2)) / sizes).astype(np.float32)[ids]
    ramp = np.arange(side, dtype=np.float32)
    shading = np.sin(waves[..., 0] * ramp + waves[..., 1] * ramp[:, None])
    grain = Image.fromarray(rng.standard_normal(rng.integers(12, 160, 2), np.float32))
    roughness = (0.25 * rng.random(LEAVES + 1) ** 4).astype(np.float32)[ids]
    light = 1 + 0.2 * shading + roughness * np.asarray(grain.resize((side, side)))
    pixels = (colors.astype(np.float32)[ids] * light[..., None]).clip(0, 1)
    return np.asarray(Image.fromarray((255 * pixels).astype(np.uint8)).reduce(2))


def _axes(rng: np.random.Generator, angle: float) -> np.ndarray:
    """Two unit vectors that are nearly at right angles, as a box's edges are in perspective."""
    angles = np.array([angle, angle + np.pi / 2 + rng.normal(0, 0.25)])
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)
