"""A user's environment behind invar's interface."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces

from invar.errors import InvarError
from invar.sim.envs.adapters import adapter_for
from invar.sim.envs.adapters.base import space_of
from invar.sim.envs.base import Observation, SimEnv
from invar.sim.envs.clutter import task_targets
from invar.sim.envs.mirror import Mirror
from invar.sim.render.camera import Viewpoint

AREA_RESETS = 6


class ExternalEnv(SimEnv):
    """A Gymnasium, dm_control or robosuite environment that invar runs and renders.

    An episode ends at its first success. Observations hold the environment's own vectors, and the
    robot's "qpos" and "qvel". `scene` and `data` are a copy, which the physics never reads.
    `object_area` saves the resets that find it.
    """

    def __init__(self, env: object, object_area: np.ndarray | None = None) -> None:
        self.adapter = adapter = adapter_for(env)
        self.custom = adapter.custom
        actions = adapter.env.action_space
        if not isinstance(actions, spaces.Box) or len(actions.shape) != 1:
            raise InvarError(f"The environment's actions must be one vector, not {actions}.")
        self.action_space = actions
        self._action_type = actions.dtype
        self.arm_controls = list(range(actions.shape[0]))
        self.has_expert = self.custom.expert is not None
        self._globals = _GlobalRandomState(0)
        with self._globals.swapped_in():
            adapter.take_over()
        self._mirror = Mirror(adapter)
        super().__init__(None, self._mirror.default_cameras[0], (256, 256))
        observation, _ = self.reset(seed=0)
        known = self._mirror.object_area if object_area is None else object_area
        self.object_area = self._find_object_area() if known is None else known
        self.observation_space: Any = space_of(observation)
        self.proprioception_keys = self._choose_proprioception(list(observation))
        self.proprioception(observation)

    @property
    def hz(self) -> float:
        return self.custom.hz or self.adapter.hz() or _ask("control rate", "hz=20")

    @property
    def horizon(self) -> int:
        return self.custom.horizon or self.adapter.horizon() or _ask("time limit", "horizon=200")

    @property
    def cameras(self) -> list[str]:
        return self._mirror.cameras

    @property
    def default_cameras(self) -> list[str]:
        return self._mirror.default_cameras

    def viewpoint(self, camera: str) -> Viewpoint:
        return self._mirror.viewpoint(camera)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._globals = _GlobalRandomState(seed)
            seed = self._fitted(seed)
        with self._globals.swapped_in():
            observation, _ = self.adapter.env.reset(seed=seed, options=options)
        self._steps = 0
        self.is_lost = False
        self._mirror.reset()
        return self._observe(observation), {"success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        observation, success, ended = self.advance(action)
        if success is None:
            _ask("test of success", "success=lambda env: ...")
        truncated = ended or self._steps >= self.horizon
        return observation, float(success), success, truncated, {"success": success}

    def advance(self, action: np.ndarray) -> tuple[Observation, bool | None, bool]:
        """Take a step. Returns the observation, success if it is known, and whether it ended."""
        self._check_action(action)
        with self._globals.swapped_in():
            action = np.array(action, self._action_type)
            observation, _, terminated, truncated, info = self.adapter.env.step(action)
        self._steps += 1
        self._mirror.sync()
        judge = self.custom.success
        success = bool(judge(self.custom.env)) if judge else self.adapter.success(info)
        self.is_lost = bool(terminated) and not success
        return self._observe(observation), success, bool(terminated or truncated)

    def expert(self) -> Iterator[np.ndarray]:
        script = self.custom.expert or _ask("scripted expert", "expert=generator_function")
        return (np.asarray(action, float) for action in script(self.custom.env))

    def restore(
        self, state: np.ndarray, env_state: np.ndarray | None = None, model_xml: str | None = None
    ) -> Observation:
        """Set the physics to a recorded step.

        Args:
            state: qpos, qpos and qvel, robosuite's flattened state, or ACT's `qpos`.
            env_state: ACT's state of the objects.
            model_xml: A robosuite episode's own model, whose assets may have been elsewhere.
        """
        observation = self.adapter.restore(np.asarray(state, float), env_state, model_xml)
        self._mirror.sync()
        return self._observe(observation)

    def close(self) -> None:
        super().close()
        self.adapter.env.close()

    def _find_object_area(self) -> np.ndarray | None:
        """Estimate where objects and goals start, from a few resets. The last has the seed 0."""
        places = [task_targets(self.scene, self.data)[0]]
        if not len(places[0]):
            return None
        for seed in reversed(range(AREA_RESETS)):
            self.reset(seed=seed)
            places.append(task_targets(self.scene, self.data)[0])
        points = np.vstack(places)[:, :2]
        # The range of n uniform samples falls short by 1 / (n - 1) of itself at each end.
        margin = np.ptp(points, axis=0) / (AREA_RESETS - 1)
        return np.stack([points.min(axis=0) - margin, points.max(axis=0) + margin], axis=1)

    @staticmethod
    def _fitted(seed: int) -> int:
        """Many environments pass their seed to `RandomState`, which takes 32 bits."""
        return seed if seed < 2**32 else int(np.random.SeedSequence(seed).generate_state(1)[0])

    def _observe(self, observation: Any) -> Observation:
        self.scene = self._mirror.scene
        self.data = self._mirror.data
        model = self.scene.model
        is_robot = np.array(self.scene.body_roles) == "robot"
        widths = np.diff(model.jnt_qposadr, append=model.nq)
        vectors = {
            "qpos": self.data.qpos[np.repeat(is_robot[model.jnt_bodyid], widths)],
            "qvel": self.data.qvel[is_robot[model.dof_bodyid]],
        }
        # An environment's own "qpos" may hold its objects too, so the robot's replaces it.
        vectors = self.adapter.vectors(observation) | vectors | self.adapter.joint_vectors()
        return vectors | self._custom_proprioception()

    def _custom_proprioception(self) -> Observation:
        if not callable(read := self.custom.proprioception):
            return {}
        values = read(self.custom.env)
        named = values if isinstance(values, Mapping) else {"proprioception": values}
        return {key: np.array(value, float).ravel() for key, value in named.items()}

    def _choose_proprioception(self, keys: list[str]) -> tuple[str, ...]:
        chosen = self.custom.proprioception
        if chosen is None:
            return tuple(self.adapter.proprioception_keys(keys))
        if callable(chosen):
            return tuple(self._custom_proprioception())
        return (chosen,) if isinstance(chosen, str) else tuple(chosen)


class _GlobalRandomState:
    """An episode's own copy of the global generators, which many environments draw from."""

    def __init__(self, seed: int) -> None:
        self._numpy: Any = np.random.RandomState(divmod(seed, 2**32)).get_state()
        self._python = random.Random(seed).getstate()

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        numpy_state = np.random.get_state()
        python_state = random.getstate()
        np.random.set_state(self._numpy)
        random.setstate(self._python)
        self._numpy = numpy_state
        self._python = python_state


def _ask(what: str, argument: str) -> NoReturn:
    raise InvarError(
        f"The environment has no {what} that invar can find. Give --env a factory that returns "
        f"invar.CustomEnv(env, {argument})."
    )
