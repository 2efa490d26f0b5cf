"""Push-T as one of our environments."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces

from invar._utils.processes import environment
from invar.sim.envs.base import Observation, SimEnv
from invar.sim.envs.pusht.expert import PushTExpert
from invar.sim.envs.pusht.scene import FROM_ABOVE, HALF_ARENA, TABLE, build_scene
from invar.sim.envs.pusht.tee import ARENA, to_qpos

MAX_STEPS = 300  # This is the limit that gym-pusht registers.


class PushT(SimEnv):
    """A round pusher must push a T-shaped block onto a goal.

    An action is where the pusher should go, at 10 Hz. Success is a coverage above 0.95.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    workspace = (HALF_ARENA,) * 2
    table = TABLE
    fixed_view = FROM_ABOVE

    def __init__(
        self,
        render_mode: str | None = None,
        camera: str = "fixed",
        size: tuple[int, int] = (256, 256),
    ) -> None:
        super().__init__(render_mode, camera, size)
        with environment({"PYGAME_HIDE_SUPPORT_PROMPT": "1"}):  # pygame reads it on import.
            from gym_pusht.envs import PushTEnv

        self.physics = PushTEnv(obs_type="state")
        self.scene = build_scene()
        self.own_cameras = []
        self.arm_controls = [0, 1]
        self.action_space = spaces.Box(0, ARENA, (2,), np.float64)
        unbounded = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.observation_space: Any = spaces.Dict({"qpos": unbounded, "qvel": unbounded})

    @property
    def horizon(self) -> int:
        return MAX_STEPS

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.data = mujoco.MjData(self.scene.model)
        self._steps = 0
        return self._observe(*self.physics.reset(seed=seed, options=options)), {"success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._check_action(action)
        state, _, success, _, info = self.physics.step(np.clip(action, 0, ARENA).astype(float))
        self._steps += 1
        outcome = {"success": bool(success), "coverage": info["coverage"]}
        truncated = self._steps >= MAX_STEPS
        return self._observe(state, info), float(success), bool(success), truncated, outcome

    def expert(self) -> Iterator[np.ndarray]:
        self._check_reset()
        block = self.physics.block
        return PushTExpert(self.physics.get_obs, block.moment / block.mass).actions()

    def _observe(self, state: np.ndarray, info: dict[str, Any]) -> Observation:
        self.data.qpos[:] = to_qpos(state)
        mujoco.mj_fwdKinematics(self.scene.model, self.data)
        return {"qpos": info["pos_agent"], "qvel": info["vel_agent"]}
