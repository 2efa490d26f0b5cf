"""Bending cloth and rope without stretching them."""

import mujoco
import numpy as np
from scipy.integrate import cumulative_trapezoid

from invar.sim.versions import forward_kinematics

MAX_SLOPE = 1.2  # rad
UP = np.array([0.0, 0.0, 1.0])


def bend_ropes(
    rng: np.random.Generator,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    is_rope: np.ndarray,
    spread: float,
) -> None:
    """Curve each chain of links smoothly about the vertical, so that it stays on its support."""
    trees = model.body_treeid[model.jnt_bodyid]
    for tree in np.unique(trees[is_rope]):
        joints = np.flatnonzero(is_rope & (trees == tree))
        headings = 2 * _slopes(rng, np.linspace(0, 1, len(joints) + 1), spread)
        for joint, turn in zip(joints, np.diff(headings), strict=True):
            start = model.jnt_qposadr[joint]
            if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_BALL:
                vertical = UP @ data.xmat[model.jnt_bodyid[joint]].reshape(3, 3)
                mujoco.mju_quatIntegrate(data.qpos[start : start + 4], vertical, turn)
            else:
                data.qpos[start] += turn * data.xaxis[joint] @ UP
    if is_rope.any():
        forward_kinematics(model, data)


def bend(rng: np.random.Generator, points: np.ndarray, dim: int, spread: float) -> np.ndarray:
    """Lay a sheet's points in waves, or a rope's in curves. A solid keeps its shape."""
    if dim == 3 or len(points) < 3:
        return points
    offsets = points - points.mean(axis=0)
    longest, across, normal = np.linalg.svd(offsets, full_matrices=False)[2]
    angle = rng.uniform(0, np.pi) * (dim == 2)
    along = np.cos(angle) * longest + np.sin(angle) * across
    if dim == 1 and np.linalg.norm(sideways := np.cross(UP, along)) > 0.1:
        normal = sideways / np.linalg.norm(sideways)
    # The new profile is traced by its arc length, which is why no length changes.
    lengths = offsets @ along
    grid = np.linspace(lengths.min(), lengths.max(), 64)
    slopes = _slopes(rng, np.linspace(0, 1, len(grid)), spread)
    profile = cumulative_trapezoid(np.exp(1j * slopes), grid, initial=0)
    bent = np.interp(lengths, grid, profile - profile.mean())
    return points + np.outer(bent.real - lengths + grid.mean(), along) + np.outer(bent.imag, normal)


def stretch(model: mujoco.MjModel, before: np.ndarray, after: np.ndarray) -> float:
    """The greatest relative change in the length of a flex's edge, between two sets of vertices."""
    if not model.nflexedge:
        return 0.0
    edges = model.flex_edge + np.repeat(model.flex_vertadr, model.flex_edgenum)[:, None]
    old, new = (np.linalg.norm(np.diff(v[edges], axis=1), axis=2) for v in (before, after))
    return float(np.max(np.abs(new - old) / np.maximum(old, 1e-9)))


def _slopes(rng: np.random.Generator, shares: np.ndarray, spread: float) -> np.ndarray:
    """A wave of angles over `shares` of a length, which go from 0 to 1."""
    amplitude = min(MAX_SLOPE, 4 * spread) * rng.uniform(0.2, 1)
    return amplitude * np.sin(2 * np.pi * (rng.uniform(0.7, 1.6) * shares + rng.random()))
