"""Frames whose objects have known colors: drawn solids, or real objects that are dyed.

Solids are drawn here and not by MuJoCo, so that the color probe runs wherever an encoder does, and
its figures do not move when the renderer changes.
"""

import colorsys
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from invar.data.real.sampling import FrameSize

HUES = 8  # The classes are evenly spaced around the color wheel, starting at red.
HUE_JITTER = 0.2  # of the step between two classes
SATURATIONS = (0.5, 0.95)
VALUES = (0.5, 0.95)

GRID = 3  # Solids stand in the cells of a square grid, so that none hides another.
SOLIDS = 8
SIDES = (4, 4, 6, 24, 24)  # boxes, prisms and cylinders
SUPERSAMPLE = 2
AMBIENT = 0.55
NOISE = 0.01


class Painting(NamedTuple):
    """A frame, and the place and the color of each object in it."""

    frame: np.ndarray  # (H, W, 3) uint8
    masks: np.ndarray  # (objects, H, W) bool
    hues: np.ndarray  # (objects,), each below HUES


def draw_table(shape: FrameSize, rng: np.random.Generator) -> np.ndarray:
    """An empty table under a strip of wall, each with a random color and grain."""
    table, wall = (_surface(shape, rng) for _ in range(2))
    horizon = int(rng.uniform(0, 0.15) * shape[0])
    return np.vstack([wall[:horizon], table[horizon:]])


def add_solids(background: np.ndarray, rng: np.random.Generator) -> Painting:
    """Stand shaded solids on a frame. Their colors are independent of their shapes and places."""
    height, width, _ = background.shape
    size = np.array([width, height]) * SUPERSAMPLE
    canvas = Image.fromarray(background).resize(size.tolist(), Image.Resampling.NEAREST)
    ids = Image.new("L", canvas.size)
    hues = rng.integers(HUES, size=SOLIDS)
    light = rng.uniform(0, np.pi)
    elevation = rng.uniform(0.4, 1.0)
    cell_size = size / GRID
    for index, cell in enumerate(rng.permutation(GRID**2)[:SOLIDS]):
        center = (np.array(divmod(cell, GRID)) + rng.uniform(0.38, 0.62, 2)) * cell_size
        color = _sample_color(hues[index], rng)
        for corners, shade in _faces(light, elevation, rng):
            outline = (center + cell_size.min() * corners).ravel().tolist()
            fill = tuple(round(255 * shade * channel) for channel in color)
            ImageDraw.Draw(canvas).polygon(outline, fill)
            ImageDraw.Draw(ids).polygon(outline, index + 1)
    labels = np.asarray(ids)[::SUPERSAMPLE, ::SUPERSAMPLE]
    masks = labels == np.arange(1, SOLIDS + 1)[:, None, None]
    return Painting(_photograph(np.asarray(canvas.reduce(SUPERSAMPLE)) / 255, rng), masks, hues)


def dye_objects(frame: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Painting:
    """Give each object of (H, W) `labels` a random color. Its shading and its pattern remain."""
    pixels = frame / 255
    brightness = pixels.mean(axis=2)
    masks = labels == np.unique(labels[labels > 0])[:, None, None]
    hues = rng.integers(HUES, size=len(masks))
    for mask, hue in zip(masks, hues, strict=True):
        # The offset lets a black object take a color.
        shading = (brightness[mask] + 0.1) / (np.quantile(brightness[mask], 0.8) + 0.1)
        pixels[mask] = shading.clip(max=1.2)[:, None] * _sample_color(hue, rng)
    return Painting(_photograph(pixels, rng), masks, hues)


def _sample_color(hue: int, rng: np.random.Generator) -> tuple[float, float, float]:
    angle = (hue + rng.uniform(-HUE_JITTER, HUE_JITTER)) / HUES % 1
    return colorsys.hsv_to_rgb(angle, rng.uniform(*SATURATIONS), rng.uniform(*VALUES))


def _surface(shape: FrameSize, rng: np.random.Generator) -> np.ndarray:
    color = np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.5), rng.uniform(0.3, 0.9)))
    dark, bright = (tuple(round(255 * x) for x in color * k) for k in (rng.uniform(0.5, 1), 1))
    grain = Image.fromarray(rng.integers(0, 256, rng.integers(2, 48, 2), np.uint8))
    grain = grain.resize(shape[::-1], Image.Resampling.BICUBIC)
    return np.asarray(ImageOps.colorize(grain, dark, bright))


def _faces(
    light: float, elevation: float, rng: np.random.Generator
) -> list[tuple[np.ndarray, float]]:
    """The visible faces of an upright, tapered prism: their (x, y) corners in cells, and shades.

    The camera is orthographic, at `elevation` (rad). `light` is the lamp's azimuth (rad).
    """
    sides = int(rng.choice(SIDES))
    angles = rng.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(sides + 1) / sides
    ring = np.column_stack([np.cos(angles), np.sin(angles) * np.sin(elevation)])
    ring *= rng.uniform(0.16, 0.28)
    rise = np.array([0, rng.uniform(0.12, 0.22) * np.cos(elevation)])
    bottom = ring * rng.uniform(0.8, 1) + rise
    top = ring - rise
    faces = []
    for side, facing in enumerate(angles[:-1] + np.pi / sides):
        if np.sin(facing) > 0:
            corners = np.array([*bottom[side : side + 2], top[side + 1], top[side]])
            faces.append((corners, AMBIENT + 0.35 * max(0, np.cos(facing - light))))
    return [*faces, (top, 1.0)]


def _photograph(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Vary the exposure and the white balance, by too little to make one hue pass for another."""
    gain = rng.uniform(0.7, 1.1) * rng.uniform(0.93, 1.07, 3)
    noisy = gain * pixels + NOISE * rng.standard_normal(pixels.shape, np.float32)
    return np.rint(255 * noisy.clip(0, 1)).astype(np.uint8)
