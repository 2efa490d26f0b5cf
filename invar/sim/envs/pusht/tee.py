"""The block's shape, and poses of it: (x, y, angle)."""

import numpy as np

ARENA = 512
MM = 0.001  # a pixel, as it is drawn
PUSHER_RADIUS = 15
GOAL = np.array([256, 256, np.pi / 4])
# In the block's own frame, going round with the outside on the right-hand normal (dy, -dx).
OUTLINE = np.array(
    [(-60, 0), (60, 0), (60, 30), (15, 30), (15, 120), (-15, 120), (-15, 30), (-60, 30)], float
)
CENTRE = np.array([0, 45.0])  # of gravity, as gym-pusht sets it


def to_qpos(state: np.ndarray) -> np.ndarray:
    """The drawn scene's joints, from (..., 5): the pusher's x and y, and the block's pose."""
    return (state - np.array([*[ARENA / 2] * 4, 0])) * (MM, -MM, MM, -MM, -1)


def turn(vectors: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    cos, sin, x, y = np.cos(angle), np.sin(angle), vectors[..., 0], vectors[..., 1]
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def place(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """From the block's frame to the arena's."""
    return pose[..., :2] + turn(points, pose[..., 2])


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def wrap(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi
