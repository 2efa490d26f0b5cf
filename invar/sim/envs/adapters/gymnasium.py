"""Gymnasium's MuJoCo environments, those of gymnasium-robotics, and any with a model and data."""

from typing import Any

import gymnasium
import mujoco
import numpy as np

from invar.errors import InvarError
from invar.sim.envs.adapters.base import FREE_CAMERA, Adapter, Physics, find_inner
from invar.sim.visibility import Visibility


class GymnasiumAdapter(Adapter):
    """Finds an `MjModel` and an `MjData` among the environment's attributes."""

    @staticmethod
    def find_core(env: Any) -> Any:
        if not isinstance(env, gymnasium.Env):
            return None
        inner = env.unwrapped
        return find_inner(inner, _renderer_of) or find_inner(inner, _physics_of) or inner

    def find_physics(self) -> Physics:
        if physics := _physics_of(self.core):
            return physics
        raise InvarError(
            f"No MuJoCo model and data were found in {type(self.core).__name__}. If it has them, "
            "name them: invar.CustomEnv(env, physics=lambda env: (model, data))."
        )

    def visibility(self) -> Visibility:
        viewer = getattr(_renderer_of(self.core), "viewer", None)
        return Visibility.from_option(viewer.vopt) if viewer else super().visibility()

    def prepare_view(self, data: mujoco.MjData) -> None:
        # gymnasium-robotics moves its goal markers only as it renders. Its callback also runs
        # `mj_forward`, which changes the next step, so it gets the copy.
        if callback := getattr(self.core, "_render_callback", None):
            own = self.core.data
            mujoco.mj_kinematics(self.core.model, data)
            self.core.data = data
            try:
                callback()
            finally:
                self.core.data = own

    def free_camera(self, model: mujoco.MjModel, data: mujoco.MjData) -> mujoco.MjvCamera:
        renderer = _renderer_of(self.core)
        if not renderer:
            return super().free_camera(model, data)
        camera = mujoco.MjvCamera()
        camera.lookat[:] = np.median(data.geom_xpos, axis=0)
        camera.distance = model.stat.extent
        for key, value in (renderer.default_cam_config or {}).items():
            setattr(camera, key, value)
        return camera

    def default_cameras(self, names: list[str]) -> list[str]:
        if renderer := _renderer_of(self.core):
            return [names[renderer.camera_id] if renderer.camera_id >= 0 else FREE_CAMERA]
        return super().default_cameras(names)

    def hz(self) -> float | None:
        return 1 / self.core.dt if getattr(self.core, "dt", None) else super().hz()

    def take_over(self) -> None:
        if renderer := _renderer_of(self.core):
            renderer.render = lambda *_, **__: np.zeros((renderer.height, renderer.width, 3), "u1")


def _renderer_of(env: Any) -> Any:
    return vars(env).get("mujoco_renderer")


def _physics_of(env: Any) -> Physics | None:
    attributes = getattr(env, "__dict__", {})
    candidates = [attributes.get("data"), attributes.get("_data"), *attributes.values()]
    data = next((value for value in candidates if isinstance(value, mujoco.MjData)), None)
    return Physics(data.model, data) if data else None
