"""A user's photographs, as textures and as backgrounds."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from invar._utils.images import read_image

KEPT_SIDE = 512  # px, of the short side of a photograph that is kept in memory
KEPT_ASPECT = 4


def crop_photo(path: Path, seed: int, size: int, tile: bool) -> np.ndarray:
    """A random square crop, (size, size, 3) uint8. With `tile`, it is also turned and repeated."""
    rng = np.random.default_rng(seed)
    photo = read_photo(path)
    side = rng.uniform(0.5, 1) * min(photo.size)
    left, top = (rng.random() * (length - side) for length in photo.size)
    piece = -(-size // (int(rng.integers(1, 4)) if tile else 1))
    box = (left, top, left + side, top + side)
    pixels = np.asarray(photo.resize((piece, piece), Image.Resampling.BILINEAR, box))
    pixels = np.pad(pixels, ((0, size - piece), (0, size - piece), (0, 0)), mode="symmetric")
    pixels = np.rot90(pixels, int(rng.integers(4)) if tile else 0)
    return np.ascontiguousarray(pixels[:, :: rng.choice([-1, 1])])


@lru_cache(maxsize=64)
def read_photo(path: Path) -> Image.Image:
    photo = read_image(path, KEPT_SIDE)
    longest = KEPT_SIDE * min(max(photo.size) / min(photo.size), KEPT_ASPECT)
    photo.thumbnail((longest, longest))
    return photo
