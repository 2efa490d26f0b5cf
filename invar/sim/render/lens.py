"""The equidistant fisheye: a pixel at radius r looks along the angle r / f."""

from functools import lru_cache

import numpy as np

WIDENING = 1.25  # The fisheye's field of view, relative to the pinhole camera's that it replaces.
# Past this angle, the pinhole render that it samples has too few pixels in the middle.
MAX_ANGLE = np.radians(62)


def fisheye_focal(pinhole_focal: float, height: int, width: int) -> int:
    half_angle = WIDENING * np.arctan(height / 2 / pinhole_focal)
    return round(max(height / 2 / half_angle, np.hypot(height, width) / 2 / MAX_ANGLE))


def tangents(x: np.ndarray, y: np.ndarray, focal: float, fisheye: bool) -> np.ndarray:
    """Where pixels (x, y), from the principal point, cross the plane at depth 1: (2, ...)."""
    angle = np.maximum(np.hypot(x, y) / focal, 1e-9)
    return np.stack([x, y]) / focal * (np.tan(angle) / angle if fisheye else 1)


@lru_cache(maxsize=16)
def fisheye_map(focal: int, height: int, width: int) -> tuple[np.ndarray, float]:
    """Each pixel's flat index into a pinhole render of the same size, and that render's focal."""
    y, x = np.mgrid[:height, :width] + 0.5
    across, down = tangents(x - width / 2, y - height / 2, focal, fisheye=True)
    pinhole = min((width - 1) / 2 / across.max(), (height - 1) / 2 / down.max())
    rows = down * pinhole + height / 2
    columns = across * pinhole + width / 2
    return rows.astype(np.int32) * width + columns.astype(np.int32), pinhole
