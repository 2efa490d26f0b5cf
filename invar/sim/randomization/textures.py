"""Procedural textures. Each family belongs to one split, so val and test look new."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from invar.sim.randomization.sampling import FactorParams, color

Rng = np.random.Generator
Pattern = Callable[[Rng, int], np.ndarray]  # -> (size, size) in [0, 1], colored afterwards


def make_texture(params: FactorParams, size: int) -> np.ndarray:
    """A procedural texture, (size, size, 3) uint8, from its family and its seed."""
    rng = np.random.default_rng(params["seed"])
    colors = np.array([color(rng) for _ in range(rng.integers(2, 6))])
    colors += rng.uniform(0, 0.6) * (colors.mean(axis=0) - colors)  # This varies the contrast.
    pattern = _PATTERNS[params["family"]](rng, size)
    stops = np.linspace(0, 1, len(colors))
    levels = np.linspace(0, 1, 256)
    ramp = np.stack([np.interp(levels, stops, channel) for channel in colors.T], axis=-1)
    pixels = ramp.astype(np.float32).take((pattern.clip(0, 1) * 255).astype(np.uint8), axis=0)
    wear = 1 + rng.uniform(0, 0.4) * (_fractal(rng, size, 8) - 0.5)
    for channel in np.moveaxis(pixels, -1, 0):  # Broadcasting over three values would be slower.
        channel *= 255 * wear
    return pixels.clip(0, 255).astype(np.uint8)


def _axes(rng: Rng, size: int, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates that cross between `low` and `high` cells, at a random angle."""
    y, x = np.mgrid[:size, :size].astype(np.float32) * (rng.uniform(low, high) / size)
    angle = rng.uniform(0, np.pi) if rng.random() < 0.6 else 0.0
    cos = float(np.cos(angle))
    sin = float(np.sin(angle))
    return x * cos + y * sin, y * cos - x * sin


def _smooth(rng: Rng, size: int, rows: int, columns: int) -> np.ndarray:
    grid = Image.fromarray(rng.random((rows, columns), np.float32))
    return np.asarray(grid.resize((size, size), Image.Resampling.BICUBIC))


def _fractal(rng: Rng, size: int, cells: int) -> np.ndarray:
    layers = [
        0.55**level * _smooth(rng, size, cells << level, cells << level) for level in range(4)
    ]
    total = sum(layers[1:], layers[0])
    return (total - total.min()) / np.ptp(total)


def _per_cell(rng: Rng, column: np.ndarray, row: np.ndarray) -> np.ndarray:
    return rng.random((32, 32))[np.floor(column).astype(int) % 32, np.floor(row).astype(int) % 32]


def clouds(rng: Rng, size: int) -> np.ndarray:
    return _fractal(rng, size, int(rng.integers(2, 10)))


def speckle(rng: Rng, size: int) -> np.ndarray:
    cells = int(rng.integers(16, 80))
    return _smooth(rng, size, cells, cells)


def stripes(rng: Rng, size: int) -> np.ndarray:
    x, _ = _axes(rng, size, 3, 24)
    return _per_cell(rng, x, 0 * x) if rng.random() < 0.5 else 1.0 * (x % 1 < rng.uniform(0.2, 0.8))


def checker(rng: Rng, size: int) -> np.ndarray:
    x, y = _axes(rng, size, 3, 20)
    return (np.floor(x) + np.floor(y)) % 2


def tiles(rng: Rng, size: int) -> np.ndarray:
    x, y = _axes(rng, size, 3, 16)
    return (0.4 + 0.6 * _per_cell(rng, x, y)) * (np.minimum(x % 1, y % 1) > rng.uniform(0.03, 0.15))


def dots(rng: Rng, size: int) -> np.ndarray:
    x, y = _axes(rng, size, 3, 18)
    inside = np.hypot(x % 1 - 0.5, y % 1 - 0.5) < rng.uniform(0.15, 0.45)
    return inside * (0.5 + 0.5 * _per_cell(rng, x, y))


def wood(rng: Rng, size: int) -> np.ndarray:
    grain = _smooth(rng, size, int(rng.integers(4, 12)), 2) * rng.uniform(3, 9)
    boards = 0.6 * (grain % 1) + 0.4 * _smooth(rng, size, 64, 4)
    return boards.T if rng.random() < 0.5 else boards


def collage(rng: Rng, size: int) -> np.ndarray:
    """Overlapping shapes of every size, which have the edge statistics of a cluttered room."""
    image = Image.new("L", (size, size), int(rng.integers(256)))
    pen = ImageDraw.Draw(image)
    count = rng.integers(30, 160)
    radii = np.sort(0.02 * size / rng.uniform(0.05, 1, count))[::-1]
    for radius, uniforms in zip(radii, rng.random((count, 6)), strict=True):
        x, y = uniforms[:2] * size
        half_width, half_height = radius * (0.2 + uniforms[2:4])
        kind, shade = uniforms[4:]
        shape = pen.rectangle if kind < 0.6 else pen.ellipse
        box = (x - half_width, y - half_height, x + half_width, y + half_height)
        shape(box, fill=int(shade * 255))
    return np.asarray(image) / 255


def scribble(rng: Rng, size: int) -> np.ndarray:
    image = Image.new("L", (size, size))
    pen = ImageDraw.Draw(image)
    for _ in range(rng.integers(8, 40)):
        points = size * (rng.random(2) + np.cumsum(rng.normal(0, 0.15, (4, 2)), axis=0))
        width = max(1, round(size * rng.uniform(0.005, 0.035)))
        pen.line(points.ravel().tolist(), fill=int(rng.integers(80, 256)), width=width)
    return np.asarray(image) / 255


def bricks(rng: Rng, size: int) -> np.ndarray:
    x, y = _axes(rng, size, 5, 20)
    x = x / 2 + np.floor(y) / 2
    return (0.5 + 0.5 * _per_cell(rng, x, y)) * ((x % 1 > 0.06) & (y % 1 > 0.12))


def marble(rng: Rng, size: int) -> np.ndarray:
    x, _ = _axes(rng, size, 2, 6)
    return np.abs(np.sin(np.pi * (x + rng.uniform(2, 5) * _fractal(rng, size, 4)))) ** 0.5


def zigzag(rng: Rng, size: int) -> np.ndarray:
    x, y = _axes(rng, size, 4, 16)
    return np.floor((y + np.abs(x % 2 - 1)) % 1.5 * 2) / 2


def mosaic(rng: Rng, size: int) -> np.ndarray:
    x, y = _axes(rng, size, 4, 18)
    nearest = np.full(x.shape, np.inf)
    shade = np.zeros(x.shape)
    sites = rng.random((32, 32, 3))  # Each cell has a point and its shade.
    for column in (np.floor(x) - 1, np.floor(x), np.floor(x) + 1):
        for row in (np.floor(y) - 1, np.floor(y), np.floor(y) + 1):
            site = sites[column.astype(int) % 32, row.astype(int) % 32]
            distance = np.hypot(column + site[..., 0] - x, row + site[..., 1] - y)
            shade = np.where(distance < nearest, site[..., 2], shade)
            nearest = np.minimum(distance, nearest)
    return shade


def plaid(rng: Rng, size: int) -> np.ndarray:
    x, y = _axes(rng, size, 12, 48)
    threads = rng.random(6)
    return (threads[np.floor(x).astype(int) % 6] + threads[np.floor(y).astype(int) % 6]) / 2


def ripples(rng: Rng, size: int) -> np.ndarray:
    x, y = _axes(rng, size, 5, 16)
    centers = rng.random((3, 2)) * [np.ptp(x), np.ptp(y)] + [x.min(), y.min()]
    distance = np.min([np.hypot(x - across, y - down) for across, down in centers], axis=0)
    return 0.5 + 0.5 * np.sin(2 * np.pi * distance)


def _by_name(*patterns: Pattern) -> dict[str, Pattern]:
    return {pattern.__name__: pattern for pattern in patterns}


FAMILIES = {
    "train": _by_name(clouds, speckle, stripes, checker, tiles, dots, wood, collage, scribble),
    "val": _by_name(bricks, marble, zigzag),
    "test": _by_name(mosaic, plaid, ripples),
}
_PATTERNS = {name: pattern for family in FAMILIES.values() for name, pattern in family.items()}
