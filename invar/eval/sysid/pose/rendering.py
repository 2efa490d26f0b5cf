"""Rendering a state with depth, from a camera that is being fitted."""

from dataclasses import dataclass

import mujoco
import numpy as np

from invar.eval.sysid.pose.pinhole import Pinhole, is_fixed
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import SUPERSAMPLE, Renderer
from invar.sim.scene import Scene

MESH_TOLERANCE_M = 0.0015
NEAR_MESH_TOLERANCE_M = 0.0003  # To a wrist camera, a millimetre of a finger is several pixels.


@dataclass(frozen=True, eq=False)
class DepthImage:
    """What each pixel of a render shows, at `SUPERSAMPLE` times the camera's size.

    Attributes:
        camera: The camera at that larger size.
        depth: In meters along the optical axis.
        body: The id of the body, which is 0 for the world and the sky.
        foreground: Whether it is the robot or an object.
    """

    camera: Pinhole
    depth: np.ndarray
    body: np.ndarray
    foreground: np.ndarray


class PinholeRenderer(Renderer):
    """Renders from any `Pinhole` on the body that carries the model's camera `name`."""

    def __init__(self, scene: Scene, name: str, size: tuple[int, int]) -> None:
        self.mount = int(scene.model.camera(name).bodyid[0])
        self.is_fixed = is_fixed(scene.model, name)
        super().__init__(scene, *size, MESH_TOLERANCE_M if self.is_fixed else NEAR_MESH_TOLERANCE_M)
        self._name = name
        self._data = mujoco.MjData(scene.model)
        self._part_body = np.zeros(len(scene.parts), int)
        self._part_body[scene.geom_part] = scene.model.geom_bodyid

    def depth_image(self, qpos: np.ndarray, camera: Pinhole) -> DepthImage:
        self._aim(qpos, camera)
        parts = self.mask()
        depth = self.mask_depth()
        body = self._part_body[parts]
        # Cloth counts as an object, but has no body to carry its points.
        foreground = self.scene.is_foreground[parts] & (body > 0)
        larger = camera.resized((SUPERSAMPLE * self.height, SUPERSAMPLE * self.width))
        return DepthImage(larger, depth, body, foreground)

    def _aim(self, qpos: np.ndarray, camera: Pinhole) -> None:
        model = self.scene.model
        data = self._data
        data.qpos[:] = qpos
        mujoco.mj_fwdKinematics(model, data)
        index = model.camera(self._name).id
        mount = data.body(self.mount)
        mount_rotation = mount.xmat.reshape(3, 3)
        data.cam_xpos[index] = mount.xpos + mount_rotation @ camera.position
        data.cam_xmat[index] = (mount_rotation @ camera.rotation).ravel()
        self.set_state(data, Viewpoint(self._name))
        height, width = camera.size
        for gl_camera in self.mjv_scene.camera:
            unit = gl_camera.frustum_near / camera.focal
            gl_camera.frustum_center = (width / 2 - camera.principal[0]) * unit
            gl_camera.frustum_top = camera.principal[1] * unit
            gl_camera.frustum_bottom = (camera.principal[1] - height) * unit
