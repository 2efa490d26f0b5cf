"""A robot at a task, as a Gymnasium environment."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces

from invar.errors import InvarError, suggest
from invar.sim.camera import Viewpoint
from invar.sim.control import CONTROL_HZ, Motion, go_home, pilots
from invar.sim.objects import KINDS, Kind
from invar.sim.renderer import Renderer, shrink_colour
from invar.sim.robots import ROBOTS
from invar.sim.tabletop import Tabletop
from invar.sim.tasks import TASKS
from invar.sim.tasks.bodies import is_falling

SETTLE_S = 0.4
HOLD_S = 1.0  # a touch or a bounce is no success
SIDES = range(16, 2049)  # of a frame, in pixels

Observation = dict[str, np.ndarray]


class TaskEnv(gymnasium.Env[Observation, np.ndarray]):
    """Actions are the robot's position controls, at 20 Hz. The reward is 1 on success.

    Each reset builds a new scene, so `scene` and `data` are new objects after it.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": CONTROL_HZ}  # noqa: RUF012

    def __init__(
        self,
        robot: str,
        task: str,
        split: str = "train",
        render_mode: str | None = None,
        camera: str = "front",
        size: tuple[int, int] = (256, 256),
        meshes: Sequence[Kind] = (),
    ) -> None:
        for kind, name, choices in (
            ("robot", robot, ROBOTS),
            ("task", task, TASKS),
            ("split", split, KINDS),
        ):
            if name not in choices:
                raise InvarError(f"There is no {kind} '{name}'. {suggest(name, choices)}")
        if robot not in TASKS[task].ROBOTS:
            able = [name for name in TASKS if robot in TASKS[name].ROBOTS]
            raise InvarError(f"'{robot}' cannot do '{task}'. Its tasks are: {', '.join(able)}.")
        if render_mode not in (None, "rgb_array"):
            raise InvarError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        if np.shape(size) != (2,) or not all(side in SIDES for side in size):
            raise InvarError(f"size must be (height, width), from 16 to 2048, not {size!r}.")
        self.robot, self.task_type = ROBOTS[robot], TASKS[task]
        self.split, self.meshes = split, meshes
        self.render_mode, self.camera, self.size = render_mode, camera, size
        model = self.robot.model
        self.action_space = spaces.Box(*model.actuator_ctrlrange.T, dtype=np.float64)
        self.observation_space: Any = spaces.Dict(
            {
                "qpos": spaces.Box(-np.inf, np.inf, (model.nq,), np.float64),
                "qvel": spaces.Box(-np.inf, np.inf, (model.nv,), np.float64),
            }
        )
        self._renderer: Renderer | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        table = Tabletop(self.np_random, self.robot, self.split, self.meshes)
        self.task = self.task_type(table)
        self.scene = table.compile()
        self.data = mujoco.MjData(self.scene.model)
        go_home(self.robot, self.scene.model, self.data)
        self._simulate(SETTLE_S)
        self._steps, self._solved_for, self._dropped = 0, 0, False
        return self._observe(), {"success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._check_reset()
        if np.shape(action) != self.action_space.shape or not np.isfinite(action).all():
            raise InvarError(f"An action must be {self.robot.model.nu} finite numbers.")
        self.data.ctrl[:] = action
        self._simulate(1 / CONTROL_HZ)
        self._steps += 1
        self._dropped |= any(is_falling(self.data, body) for body in self.task.carried)
        solved = self.task.solved(self.data) and not self._dropped
        self._solved_for = self._solved_for + 1 if solved else 0
        success = self._solved_for >= HOLD_S * CONTROL_HZ
        out_of_time = self._steps >= self.task.SECONDS * CONTROL_HZ
        return self._observe(), float(success), success, out_of_time, {"success": success}

    def expert(self) -> Motion:
        """The scripted expert's actions from a reset on. Step with each before taking the next."""
        self._check_reset()
        arms = pilots(self.robot, self.data)
        yield from self.task.expert(self.np_random, self.data, arms)
        yield from arms[0].wait(1.5 * HOLD_S if self.task.HAS_GOAL else 0)

    def render(self) -> Any:
        """The clean view, (H, W, 3) uint8."""
        if self.render_mode != "rgb_array":
            return None
        self._check_reset()
        self._renderer = self._renderer or Renderer(self.scene, *self.size)
        self._renderer.look(self.data, Viewpoint(self.camera))
        return shrink_colour(self._renderer.colour()).copy()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
            self._renderer = None

    def _check_reset(self) -> None:
        if not hasattr(self, "data"):
            raise InvarError("This environment has no episode yet. Call env.reset() first.")

    def _simulate(self, seconds: float) -> None:
        model = self.scene.model
        mujoco.mj_step(model, self.data, round(seconds / model.opt.timestep))
        mujoco.mj_fwdKinematics(model, self.data)  # or positions would lag qpos by one step

    def _observe(self) -> Observation:
        model = self.robot.model
        return {
            "qpos": self.data.qpos[: model.nq].copy(),
            "qvel": self.data.qvel[: model.nv].copy(),
        }


def run_expert(env: TaskEnv, seed: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """One episode: each step's qpos, the action taken from it, and whether the task was done."""
    env.reset(seed=seed)
    states, actions, success = [], [], False
    for action in env.expert():
        states.append(env.data.qpos.copy())
        actions.append(action)
        _, _, success, out_of_time, _ = env.step(action)
        if success or out_of_time:
            break
    return np.array(states), np.array(actions), success
