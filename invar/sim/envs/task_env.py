"""A robot at a task, as a Gymnasium environment."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np
from gymnasium import spaces

from invar.errors import InvarError, suggest
from invar.sim.envs.base import Observation, SimEnv
from invar.sim.objects.household import KINDS, Kind
from invar.sim.render import camera as cameras
from invar.sim.robots import ROBOTS
from invar.sim.robots.control import CONTROL_HZ, Motion, arm_controllers, go_home, servo
from invar.sim.tasks import TASKS
from invar.sim.tasks.bodies import is_falling
from invar.sim.tasks.tabletop import Tabletop

SETTLE_S = 0.4
HOLD_S = 1.0  # The goal must hold for this long, so that a touch or a bounce does not count.


class TaskEnv(SimEnv):
    """A robot at a tabletop task.

    Actions are the robot's position controls, at 20 Hz, and the reward is 1 on success. Each reset
    builds a new scene, so `scene` and `data` are new objects after it.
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
        tabletop: Callable[..., Tabletop] = Tabletop,
    ) -> None:
        for kind, name, choices in (
            ("robot", robot, ROBOTS),
            ("task", task, TASKS),
            ("split", split, KINDS),
        ):
            if name not in choices:
                raise InvarError(f"There is no {kind} '{name}'. {suggest(name, choices)}")
        if robot not in TASKS[task].ROBOTS:
            its_tasks = [name for name in TASKS if robot in TASKS[name].ROBOTS]
            raise InvarError(
                f"'{robot}' cannot do '{task}'. Its tasks are: {', '.join(its_tasks)}."
            )
        super().__init__(render_mode, camera, size)
        self.robot = ROBOTS[robot]
        self.task_type = TASKS[task]
        self.split = split
        self.meshes = meshes
        self.tabletop = tabletop
        model = self.robot.model
        scale = self.robot.view_scale
        self.workspace = self.robot.workspace
        self.table = self.robot.table
        self.fixed_view = [0, 0, 0.05 * scale, 0.7 * scale, self.robot.facing + 180, -45]
        self.own_cameras = cameras.names(model)
        self.arm_controls = [servo(model, joint) for arm in self.robot.arms for joint in arm.home]
        self.action_space = spaces.Box(*model.actuator_ctrlrange.T, dtype=np.float64)
        self.observation_space: Any = spaces.Dict(
            {
                "qpos": spaces.Box(-np.inf, np.inf, (model.nq,), np.float64),
                "qvel": spaces.Box(-np.inf, np.inf, (model.nv,), np.float64),
            }
        )

    @property
    def horizon(self) -> int:
        return math.ceil(self.task_type.SECONDS * CONTROL_HZ)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        table = self.tabletop(self.np_random, self.robot, self.split, self.meshes)
        self.task = self.task_type(table)
        self.scene = table.compile()
        self.scene.protected = tuple(self.task.protected)
        self.data = mujoco.MjData(self.scene.model)
        go_home(self.robot, self.scene.model, self.data)
        self._simulate(SETTLE_S)
        self._steps = 0
        self._solved_steps = 0
        self.is_lost = False
        return self._observe(), {"success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._check_action(action)
        self.data.ctrl[:] = action
        self._simulate(1 / CONTROL_HZ)
        self._steps += 1
        self.is_lost |= any(is_falling(self.data, body) for body in self.task.carried)
        self.is_lost |= self.task.failed(self.data)
        solved = self.task.solved(self.data) and not self.is_lost
        self._solved_steps = self._solved_steps + 1 if solved else 0
        success = self._solved_steps >= HOLD_S * CONTROL_HZ
        truncated = self._steps >= self.horizon
        return self._observe(), float(success), success, truncated, {"success": success}

    def expert(self) -> Motion:
        self._check_reset()
        arms = arm_controllers(self.robot, self.data)
        yield from self.task.expert(self.np_random, self.data, arms)
        yield from arms[0].wait(1.5 * HOLD_S if self.task.HAS_GOAL else 0)

    def _simulate(self, seconds: float) -> None:
        model = self.scene.model
        mujoco.mj_step(model, self.data, round(seconds / model.opt.timestep))
        mujoco.mj_fwdKinematics(model, self.data)  # Otherwise positions lag qpos by one step.

    def _observe(self) -> Observation:
        model = self.robot.model
        return {
            "qpos": self.data.qpos[: model.nq].copy(),
            "qvel": self.data.qvel[: model.nv].copy(),
        }


class ExpertEpisode(NamedTuple):
    """Each step's qpos, the action taken from it, and whether the task was done."""

    states: np.ndarray
    actions: np.ndarray
    success: bool


def run_expert(env: SimEnv, seed: int) -> ExpertEpisode:
    env.reset(seed=seed)
    states = []
    actions = []
    success = False
    for action in env.expert():
        states.append(env.data.qpos.copy())
        actions.append(action)
        _, _, success, truncated, _ = env.step(action)
        if success or truncated:
            break
    return ExpertEpisode(np.array(states), np.array(actions), success)
