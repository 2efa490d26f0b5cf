"""Viewpoints: one of the model's cameras, or a free one that looks at the robot."""

from dataclasses import dataclass
from typing import TypedDict

import mujoco
import numpy as np

from invar.errors import InvarError, suggest
from invar.sim.render import lens

ORBIT = "orbit"
CLOSEUP = "closeup"
DISTANT = "distant"
FREE = (ORBIT, CLOSEUP, DISTANT)  # Every scene has these, and they are placed anew for each view.


class CameraParams(TypedDict):
    """A camera's extrinsics (m, in the world's frame) and intrinsics (pixels)."""

    position: list[float]
    forward: list[float]
    up: list[float]
    projection: str  # pinhole, orthographic or fisheye
    focal: float
    principal: list[float]


@dataclass(frozen=True)
class Viewpoint:
    """A choice of camera and lens. It is plain JSON, and enough to place the camera again."""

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


def sample_orbit(rng: np.random.Generator, center: np.ndarray, radius: float) -> list[float]:
    """Sample a free camera above the horizon, whose frame the given sphere mostly fills."""
    target = center + radius * rng.uniform(-0.2, 0.2, 3)
    distance = radius * rng.uniform(1.3, 2.3)
    return [*target.tolist(), distance, rng.uniform(0, 360), rng.uniform(-65, -10)]


def look_at(position: np.ndarray, target: np.ndarray) -> list[float]:
    """MJCF's `xyaxes` for an upright camera."""
    right = np.cross(target - position, [0, 0, 1])
    return [*right, *np.cross(right, target - position)]


def describe(mjv_scene: mujoco.MjvScene, height: int, width: int) -> CameraParams:
    """The parameters of the camera that `mjv_scene` is rendered with."""
    gl_camera = mujoco.mjv_averageCamera(*mjv_scene.camera)
    pixels_per_unit = height / (gl_camera.frustum_top - gl_camera.frustum_bottom)
    return {
        "position": gl_camera.pos.tolist(),
        "forward": gl_camera.forward.tolist(),
        "up": gl_camera.up.tolist(),
        "projection": "orthographic" if gl_camera.orthographic else "pinhole",
        "focal": pixels_per_unit * (1 if gl_camera.orthographic else gl_camera.frustum_near),
        "principal": [
            width / 2 - gl_camera.frustum_center * pixels_per_unit,
            gl_camera.frustum_top * pixels_per_unit,
        ],
    }


def project(params: CameraParams, points: np.ndarray) -> np.ndarray:
    """Project world points (N, 3) to pixels (N, 2), with no fisheye. NaN is behind the camera."""
    forward = np.array(params["forward"])
    up = np.array(params["up"])
    offsets = points - params["position"]
    lateral = np.stack([offsets @ np.cross(forward, up), -offsets @ up], axis=1)
    depth = offsets @ forward
    if params["projection"] == "pinhole":
        lateral /= np.where(depth > 0, depth, np.nan)[:, None]
    return params["principal"] + params["focal"] * lateral


def rays(params: CameraParams, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Unit vectors (N, 3) in the world's frame, through the pixels (x, y)."""
    left, top = params["principal"]
    fisheye = params["projection"] == "fisheye"
    across, down = lens.tangents(x - left, y - top, params["focal"], fisheye)
    forward = np.array(params["forward"])
    up = np.array(params["up"])
    directions = forward + np.outer(across, np.cross(forward, up)) - np.outer(down, up)
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)
