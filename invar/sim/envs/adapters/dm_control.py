"""dm_control's environments, bare or inside a Gymnasium environment such as gym-aloha's."""

import math
from typing import Any

import gymnasium
import numpy as np

from invar.sim.envs.adapters.base import Adapter, Physics, find_inner, is_instance, space_of


class DmControlAdapter(Adapter):
    """Reads a dm_control environment's `physics`. ACT's tasks also give their own `qpos`."""

    @staticmethod
    def find_core(env: Any) -> Any:
        def is_core(value: Any) -> bool:
            return is_instance(value, "dm_control.rl.control", "Environment") or is_instance(
                value, "dm_control.composer", "Environment"
            )

        return find_inner(env, is_core)

    def as_gymnasium(self, env: Any) -> gymnasium.Env:
        return env if isinstance(env, gymnasium.Env) else _DmControlEnv(env, self.core)

    def find_physics(self) -> Physics:
        return Physics(self.core.physics.model.ptr, self.core.physics.data.ptr)

    def hz(self) -> float:
        return 1 / self.core.control_timestep()

    def horizon(self) -> int | None:
        seconds = getattr(self.core, "_time_limit", math.inf)
        steps = getattr(self.core, "_step_limit", seconds * self.hz())
        return super().horizon() or (round(steps) if math.isfinite(steps) else None)

    def success(self, info: Any) -> bool | None:
        told = super().success(info)
        if told is None and hasattr(task := self.core.task, "max_reward"):  # This is ACT's rule.
            return bool(task.get_reward(self.core.physics) == task.max_reward)
        return told

    def joint_vectors(self) -> dict[str, np.ndarray]:
        vectors = {}
        for key in ("qpos", "qvel"):
            if read := getattr(self.core.task, f"get_{key}", None):
                vectors[key] = read(self.core.physics)
        return vectors

    def take_over(self) -> None:
        # ACT's tasks render three cameras in every step, which costs far more than the physics.
        def blank(height: int = 240, width: int = 320, *_: Any, **__: Any) -> np.ndarray:
            return np.zeros((height, width, 3), np.uint8)

        self.core.physics.render = blank

    def restore(self, state: np.ndarray, env_state: np.ndarray | None, xml: str | None) -> Any:
        model, data = self.physics()
        task = self.core.task
        if env_state is not None and len(state) == len(self.joint_vectors().get("qpos", ())):
            # ACT records one normalized number for each gripper. Its actions have the same layout,
            # so the task's own mapping to position controls gives every joint's position.
            task.before_step(state, self.core.physics)
            state = data.ctrl[np.argsort(model.actuator_trnid[:, 0])]
        return super().restore(state, env_state, xml)


class _DmControlEnv(gymnasium.Env):
    """A dm_env environment behind Gymnasium's interface."""

    def __init__(self, env: Any, core: Any) -> None:
        self.env = env
        self.core = core
        actions = env.action_spec()
        low = np.broadcast_to(actions.minimum, actions.shape)
        high = np.broadcast_to(actions.maximum, actions.shape)
        self.action_space = gymnasium.spaces.Box(low, high, dtype=np.float64)
        self.observation_space = space_of(_example(env.observation_spec()))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            stream = getattr(self.core, "random_state", None) or self.core.task.random
            stream.seed(seed if seed < 2**32 else divmod(seed, 2**32))
        return self.env.reset().observation, {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self.env.step(action)
        terminated = step.last() and step.discount == 0
        return step.observation, step.reward or 0.0, terminated, step.last() and not terminated, {}

    def close(self) -> None:
        self.env.close()


def _example(spec: Any) -> Any:
    if isinstance(spec, dict):
        return {key: _example(entry) for key, entry in spec.items()}
    return np.zeros(spec.shape, spec.dtype)
