"""The block's shape, and poses of it: (x, y, angle)."""

import numpy as np

ARENA = 512
MM = 0.001  # The metres that one pixel of the arena is rendered as.
PUSHER_RADIUS = 15
GOAL = np.array([256, 256, np.pi / 4])
# The corners in the block's own frame. An edge (dx, dy) has the outward normal (dy, -dx).
OUTLINE = np.array(
    [(-60, 0), (60, 0), (60, 30), (15, 30), (15, 120), (-15, 120), (-15, 30), (-60, 30)], float
)
CENTER = np.array([0, 45.0])  # The centre of gravity, as gym-pusht sets it.


def to_qpos(state: np.ndarray) -> np.ndarray:
    """The MuJoCo scene's qpos, from (..., 5): the pusher's x and y, and the block's pose."""
    return (state - np.array([*[ARENA / 2] * 4, 0])) * (MM, -MM, MM, -MM, -1)


def rotate(vectors: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    cos = np.cos(angle)
    sin = np.sin(angle)
    x = vectors[..., 0]
    y = vectors[..., 1]
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def to_arena(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Transform points from the block's frame to the arena's."""
    return pose[..., :2] + rotate(points, pose[..., 2])


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def wrap_angle(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi
