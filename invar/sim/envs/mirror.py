"""A copy of a user's simulation, for rendering. Whatever is done to it, the physics never knows."""

import copy
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from invar.errors import InvarError, suggest
from invar.sim.envs.adapters.base import FREE_CAMERA, Adapter
from invar.sim.render import camera
from invar.sim.render.camera import Viewpoint
from invar.sim.scene import Scene
from invar.sim.state import EDITABLE
from invar.sim.visibility import Visibility

# A reset may change these too, beside the fields that a `SceneState` holds.
SET_AT_RESET = (
    *("jnt_pos", "jnt_axis", "geom_rbound", "geom_aabb", "geom_matid", "site_matid"),
    *("light_active", "light_diffuse", "light_ambient", "light_specular", "tendon_rgba"),
    *("mat_emission", "mat_specular", "mat_shininess"),
    *("body_sameframe", "geom_sameframe", "site_sameframe"),
)
# A change in any of these needs a new scene, and so a new upload to OpenGL.
STRUCTURE = (
    *("names", "body_parentid", "jnt_type", "geom_type", "geom_group", "geom_dataid", "site_group"),
    *("mat_texid", "mat_texrepeat", "mesh_vert", "hfield_data", "tex_data"),
)
ORBIT_KEYS = ("lookat", "distance", "azimuth", "elevation")


class Mirror:
    """Follows an adapter's physics. Call `reset` after each of its resets, `sync` after a step."""

    scene: Scene
    data: mujoco.MjData

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self._source: mujoco.MjModel | None = None
        self._first: tuple[object, Scene] | None = None
        self.object_area = _area(adapter.custom.workspace)
        self._orbits = {
            name: _orbit(name, dict(pose)) for name, pose in adapter.custom.free_cameras.items()
        }
        names = camera.names(adapter.physics().model)
        self.cameras = list(dict.fromkeys([*names, *self._orbits, FREE_CAMERA]))
        chosen = adapter.custom.cameras or list(self._orbits) or adapter.default_cameras(names)
        self.default_cameras = [chosen] if isinstance(chosen, str) else list(chosen)
        self.check_cameras(self.default_cameras)

    def check_cameras(self, names: list[str]) -> None:
        for name in names:
            if name not in self.cameras:
                raise InvarError(
                    f"The environment has no camera '{name}'. {suggest(name, self.cameras)}"
                )

    def viewpoint(self, camera_name: str) -> Viewpoint:
        self.check_cameras([camera_name])
        return Viewpoint(camera_name, orbit=self.scene.free_cameras.get(camera_name))

    def reset(self) -> None:
        """Start an episode. `scene` is one object whenever the model has its first structure."""
        self._source = model = self.adapter.physics().model
        visibility = self._visibility()
        identity = (visibility, *(zlib.crc32(getattr(model, name)) for name in STRUCTURE))
        self._scratch = mujoco.MjData(model)
        if not self._first:
            self._first = identity, self._new_scene(model, visibility)
        # A state is relative to its scene, so that must not depend on which episodes came before.
        first_identity, first_scene = self._first
        is_first = identity == first_identity
        self.scene = first_scene if is_first else self._new_scene(model, visibility)
        self.data = mujoco.MjData(self.scene.model)
        self.sync()

    def sync(self) -> None:
        """Copy the simulator's current state."""
        model = self.adapter.physics().model
        if model is not self._source:
            self.reset()
            return
        for name in SET_AT_RESET:
            getattr(self.scene.model, name)[:] = getattr(model, name)
        with self._as_rendered() as data:
            self.data.qvel[:] = data.qvel
            self.scene.pose(self.scene.capture(model, data), self.data)

    @contextmanager
    def _as_rendered(self) -> Iterator[mujoco.MjData]:
        """A copy of the data, while the model has what the simulator changes only as it renders."""
        model, source = self.adapter.physics()
        for name in ("qpos", "qvel", "act", "mocap_pos", "mocap_quat"):
            getattr(self._scratch, name)[:] = getattr(source, name)
        unchanged = {name: getattr(model, name).copy() for name in EDITABLE}
        try:
            self.adapter.prepare_view(self._scratch)
            yield self._scratch
        finally:
            for name, values in unchanged.items():
                getattr(model, name)[:] = values

    def _visibility(self) -> Visibility:
        custom = self.adapter.custom
        chosen = {"geom_groups": custom.geom_groups, "site_groups": custom.site_groups}
        given: dict[str, Any] = {
            key: tuple(groups) for key, groups in chosen.items() if groups is not None
        }
        return replace(self.adapter.visibility(), hidden=tuple(custom.hide), **given)

    def _new_scene(self, model: mujoco.MjModel, visibility: Visibility) -> Scene:
        bodies = [model.body(body).name for body in range(1, model.nbody)]
        for name in self.adapter.custom.objects:
            if name not in bodies:
                raise InvarError(f"The environment has no body '{name}'. {suggest(name, bodies)}")
        with self._as_rendered():
            scene = Scene(copy.copy(model), self.adapter.custom.objects, visibility)
        scene.default_cameras = self.default_cameras
        scene.free_cameras = dict(self._orbits)
        if FREE_CAMERA not in camera.names(model):
            scene.free_cameras.setdefault(FREE_CAMERA, self._free_orbit(scene.model))
        return scene

    def _free_orbit(self, model: mujoco.MjModel) -> list[float]:
        """The simulator's free camera, which some place around the first state that they see."""
        mujoco.mj_kinematics(model, self._scratch)
        free = self.adapter.free_camera(model, self._scratch)
        return [*free.lookat.tolist(), free.distance, free.azimuth, free.elevation]


def _orbit(name: str, pose: dict[str, np.ndarray]) -> list[float]:
    if set(pose) != set(ORBIT_KEYS) or np.shape(pose["lookat"]) != (3,):
        raise InvarError(
            f"The free camera '{name}' needs lookat (x, y, z), distance, azimuth and elevation."
        )
    return np.hstack([pose[key] for key in ORBIT_KEYS]).astype(float).tolist()


def _area(workspace: Sequence[Sequence[float]] | None) -> np.ndarray | None:
    if workspace is not None and np.shape(workspace) != (2, 2):
        raise InvarError("workspace must be ((least x, greatest x), (least y, greatest y)).")
    return None if workspace is None else np.array(workspace, float)
