"""Viewpoints: one of the model's cameras, or a free one that looks at the robot."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from invar.errors import InvarError, suggest
from invar.sim.render import lens

ORBIT = "orbit"


@dataclass(frozen=True)
class Viewpoint:
    """Plain JSON, and enough to place the camera again."""

    name: str
    fisheye: bool = False
    orbit: list[float] | None = None  # the point looked at (3), distance, azimuth and elevation

    def resolve(self, model: mujoco.MjModel) -> mujoco.MjvCamera:
        camera = mujoco.MjvCamera()
        if self.orbit:
            *camera.lookat, camera.distance, camera.azimuth, camera.elevation = self.orbit
        elif self.name in (choices := names(model)):
            camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
            camera.fixedcamid = choices.index(self.name)
        else:
            raise InvarError(
                f"The scene has no camera '{self.name}'. {suggest(self.name, choices)}"
            )
        return camera


def names(model: mujoco.MjModel) -> list[str]:
    return [model.camera(index).name or f"camera {index}" for index in range(model.ncam)]


def sample_orbit(rng: np.random.Generator, centre: np.ndarray, radius: float) -> list[float]:
    """From a random side, above the horizon, towards a sphere that mostly fills the frame."""
    target = centre + radius * rng.uniform(-0.2, 0.2, 3)
    distance = radius * rng.uniform(1.3, 2.3)
    return [*target.tolist(), distance, rng.uniform(0, 360), rng.uniform(-65, -10)]


def look_at(position: np.ndarray, target: np.ndarray) -> list[float]:
    """MJCF's `xyaxes` for an upright camera."""
    right = np.cross(target - position, [0, 0, 1])
    return [*right, *np.cross(right, target - position)]


def describe(view: mujoco.MjvScene, height: int, width: int) -> dict[str, Any]:
    """The pose (m, world frame) and the intrinsics (pixels) that `view` is drawn with."""
    eye = mujoco.mjv_averageCamera(*view.camera)
    pixels_per_unit = height / (eye.frustum_top - eye.frustum_bottom)
    return {
        "position": eye.pos.tolist(),
        "forward": eye.forward.tolist(),
        "up": eye.up.tolist(),
        "projection": "orthographic" if eye.orthographic else "pinhole",
        "focal": pixels_per_unit * (1 if eye.orthographic else eye.frustum_near),
        "principal": [
            width / 2 - eye.frustum_center * pixels_per_unit,
            eye.frustum_top * pixels_per_unit,
        ],
    }


def project(described: dict[str, Any], points: np.ndarray) -> np.ndarray:
    """(N, 3) in the world -> (N, 2): pixels x and y, with no fisheye. NaN behind the camera."""
    forward = np.array(described["forward"])
    up = np.array(described["up"])
    offsets = points - described["position"]
    lateral = np.stack([offsets @ np.cross(forward, up), -offsets @ up], axis=1)
    depth = offsets @ forward
    if described["projection"] == "pinhole":
        lateral /= np.where(depth > 0, depth, np.nan)[:, None]
    return described["principal"] + described["focal"] * lateral


def rays(described: dict[str, Any], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(N, 3): unit vectors in the world through the pixels (x, y)."""
    (left, top), fisheye = described["principal"], described["projection"] == "fisheye"
    across, down = lens.tangents(x - left, y - top, described["focal"], fisheye)
    forward, up = np.array(described["forward"]), np.array(described["up"])
    directions = forward + np.outer(across, np.cross(forward, up)) - np.outer(down, up)
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)
