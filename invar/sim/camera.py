"""Viewpoints: one of the model's cameras, or a free one that looks at the robot."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from invar.errors import InvarError, suggest

ORBIT = "orbit"


@dataclass(frozen=True)
class Viewpoint:
    name: str
    camera: mujoco.MjvCamera


def fixed(model: mujoco.MjModel, index: int) -> Viewpoint:
    camera = mujoco.MjvCamera()
    camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
    camera.fixedcamid = index
    return Viewpoint(model.camera(index).name or f"camera {index}", camera)


def named(model: mujoco.MjModel, name: str) -> Viewpoint:
    own = {view.name: view for view in (fixed(model, index) for index in range(model.ncam))}
    if name not in own:
        raise InvarError(f"The scene has no camera '{name}'. {suggest(name, own)}")
    return own[name]


def orbit(rng: np.random.Generator, centre: np.ndarray, radius: float) -> Viewpoint:
    """From a random side, above the horizon, towards a sphere that mostly fills the frame."""
    camera = mujoco.MjvCamera()
    camera.lookat[:] = centre + radius * rng.uniform(-0.2, 0.2, 3)
    camera.distance = radius * rng.uniform(1.3, 2.3)
    camera.azimuth = rng.uniform(0, 360)
    camera.elevation = rng.uniform(-65, -10)
    return Viewpoint(ORBIT, camera)


def look_at(position: np.ndarray, target: np.ndarray) -> list[float]:
    """MJCF's `xyaxes` for an upright camera."""
    right = np.cross(target - position, [0, 0, 1])
    return [*right, *np.cross(right, target - position)]


def describe(view: mujoco.MjvScene, height: int, width: int) -> dict[str, Any]:
    """The pose (m, world frame) and the intrinsics (pixels) that `view` is drawn with."""
    lens = mujoco.mjv_averageCamera(*view.camera)
    pixels_per_unit = height / (lens.frustum_top - lens.frustum_bottom)
    return {
        "position": lens.pos.tolist(),
        "forward": lens.forward.tolist(),
        "up": lens.up.tolist(),
        "orthographic": bool(lens.orthographic),
        "focal": pixels_per_unit * (1 if lens.orthographic else lens.frustum_near),
        "principal": [
            width / 2 - lens.frustum_center * pixels_per_unit,
            lens.frustum_top * pixels_per_unit,
        ],
    }
