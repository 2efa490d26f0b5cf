"""The interface of every environment, whichever engine moves it: a MuJoCo scene and an expert."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import gymnasium
import mujoco
import numpy as np

from invar.errors import InvarError
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer, downsample_color
from invar.sim.scene import Scene

FRAME_SIDES = range(16, 2049)  # px

Observation = dict[str, np.ndarray]


class SimEnv(gymnasium.Env[Observation, np.ndarray], ABC):
    """A Gymnasium environment with a scene to render and a scripted expert.

    Observations hold the robot's own "qpos" and "qvel", and never an object's.
    """

    scene: Scene
    data: mujoco.MjData
    workspace: tuple[float, float]
    """Half the sides of the area in which the task is done (m)."""
    table: tuple[float, float, float, float]
    """The table top's least and greatest x, then y (m)."""
    fixed_view: list[float]
    """A `Viewpoint.orbit` that holds the workspace."""
    own_cameras: list[str]
    """The names of the cameras that are mounted on the robot."""
    arm_controls: list[int]
    """The indices of the controls that move the arm, without those of the gripper."""
    is_lost = False
    """Whether the episode can no longer succeed."""

    def __init__(self, render_mode: str | None, camera: str, size: tuple[int, int]) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InvarError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        if np.shape(size) != (2,) or not all(side in FRAME_SIDES for side in size):
            raise InvarError(f"size must be (height, width), from 16 to 2048, not {size!r}.")
        self.render_mode = render_mode
        self.camera = camera
        self.size = size
        self._renderer: Renderer | None = None

    @abstractmethod
    def expert(self) -> Iterator[np.ndarray]:
        """The scripted expert's actions from a reset on. Step with each before taking the next."""

    def viewpoint(self, camera: str) -> Viewpoint:
        """One of the scene's cameras, or "fixed", which is the same in every episode."""
        return Viewpoint(camera, orbit=self.fixed_view if camera == "fixed" else None)

    def render(self) -> Any:
        """The clean view, (H, W, 3) uint8."""
        if self.render_mode != "rgb_array":
            return None
        self._check_reset()
        self._renderer = self._renderer or Renderer(self.scene, *self.size)
        self._renderer.set_state(self.data, self.viewpoint(self.camera))
        return downsample_color(self._renderer.color()).copy()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
            self._renderer = None

    def _check_reset(self) -> None:
        if not hasattr(self, "data"):
            raise InvarError("This environment has no episode yet. Call env.reset() first.")

    def _check_action(self, action: np.ndarray) -> None:
        self._check_reset()
        (count,) = self.action_space.shape or ()
        if np.shape(action) != (count,) or not np.isfinite(action).all():
            raise InvarError(f"An action must be {count} finite numbers.")
