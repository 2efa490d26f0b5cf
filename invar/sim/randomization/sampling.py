"""Random values that are short in JSON, and are applied exactly as they are recorded."""

import colorsys
from typing import Any

import numpy as np

FactorParams = dict[str, Any]  # Each factor decides its own keys.
Appearance = dict[str, FactorParams]  # By factor. This is enough to render a view again.


def uniform(rng: np.random.Generator, low: float, high: float, size: int | None = None) -> Any:
    return np.round(rng.uniform(low, high, size), 3).tolist()


def seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def color(rng: np.random.Generator) -> list[float]:
    """An RGB color of any hue. Most real surfaces are not saturated, so most of these are not."""
    rgb = colorsys.hsv_to_rgb(rng.random(), rng.random() ** 1.5, rng.uniform(0.02, 1) ** 0.6)
    return [round(channel, 3) for channel in rgb]
