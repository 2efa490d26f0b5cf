"""The interface of every environment, ours or a user's, whichever engine moves it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np

from invar.errors import InvarError, suggest
from invar.sim.render import camera as cameras
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer, downsample_color
from invar.sim.scene import Scene
from invar.sim.state import SceneState

FRAME_SIDES = range(16, 2049)  # px

Observation = dict[str, np.ndarray]


def check_size(size: tuple[int, int]) -> None:
    if np.shape(size) != (2,) or not all(
        isinstance(side, int | np.integer) and side in FRAME_SIDES for side in size
    ):
        raise InvarError(f"size must be (height, width), from 16 to 2048, not {size!r}.")


class SimEnv(gymnasium.Env[Observation, np.ndarray], ABC):
    """A Gymnasium environment with a scene to render.

    A reset's seed alone decides the episode, and `step` terminates it exactly on success.
    Observations are vectors by name. "qpos" and "qvel" are the robot's, and never an object's.
    """

    scene: Scene
    data: mujoco.MjData
    proprioception_keys: tuple[str, ...] = ("qpos",)
    """The observations that a policy reads by default."""
    has_expert = True
    """Whether `expert` can be called."""
    object_area: np.ndarray | None = None
    """Where an outside environment's objects may lie: the range of x, then of y (m)."""
    workspace: tuple[float, float]
    """Half the sides of the area in which the task is done (m). Only our own tasks have this, and
    the next three."""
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
        check_size(size)
        self.render_mode = render_mode
        self.camera = camera
        self.size = size
        self._renderer: Renderer | None = None

    @property
    def hz(self) -> float:
        """The control rate."""
        return self.metadata["render_fps"]

    @property
    @abstractmethod
    def horizon(self) -> int:
        """The most steps in an episode."""

    @property
    def cameras(self) -> list[str]:
        """Every name that `viewpoint` takes in this episode."""
        self._check_reset()
        return ["fixed", *cameras.names(self.scene.model)]

    @property
    def default_cameras(self) -> list[str]:
        """The cameras that a policy sees by default."""
        return ["fixed", *self.own_cameras]

    def proprioception(
        self, observation: Observation, keys: Sequence[str] | None = None
    ) -> np.ndarray:
        """The observations `keys`, joined in that order."""
        return np.concatenate([[], *self._select(observation, keys).values()])

    def proprioception_names(
        self, observation: Observation, keys: Sequence[str] | None = None
    ) -> list[str]:
        """A name for each number of `proprioception`."""
        selected = self._select(observation, keys)
        return [f"{key}.{i}" for key, vector in selected.items() for i in range(len(vector))]

    def state(self) -> SceneState:
        """Everything that decides how the scene looks now."""
        self._check_reset()
        return self.scene.capture(self.scene.model, self.data)

    def set_state(self, state: SceneState | np.ndarray) -> None:
        """Pose `scene` and `data` for rendering, in a state or at a qpos.

        Reset before simulating again.
        """
        self._check_reset()
        self.scene.pose(state, self.data)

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

    def _select(self, observation: Observation, keys: Sequence[str] | None) -> Observation:
        keys = self.proprioception_keys if keys is None else keys
        for key in keys:
            if key not in observation:
                raise InvarError(
                    f"The environment does not observe '{key}'. {suggest(key, observation)} A "
                    "factory can add it, with invar.CustomEnv(env, proprioception=function)."
                )
        return {key: observation[key] for key in keys}

    def _check_reset(self) -> None:
        if not hasattr(self, "data"):
            raise InvarError("This environment has no episode yet. Call env.reset() first.")

    def _check_action(self, action: np.ndarray) -> None:
        self._check_reset()
        (count,) = self.action_space.shape or ()
        if np.shape(action) != (count,) or not np.isfinite(action).all():
            raise InvarError(f"An action must be {count} finite numbers.")
