"""What invar needs to know about a simulator, and how to search an environment for it."""

import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import mujoco
import numpy as np

from invar.errors import InvarError
from invar.sim.envs.custom import CustomEnv
from invar.sim.visibility import Visibility

FREE_CAMERA = "free"
SUCCESS_KEYS = ("is_success", "success")
SEARCH_DEPTH = 12


class Physics(NamedTuple):
    """A simulator's own model and data. Only the simulator may change them."""

    model: mujoco.MjModel
    data: mujoco.MjData


class Adapter(ABC):
    """Reads one family of environments. `core` is the object that owns the physics."""

    def __init__(self, custom: CustomEnv, core: Any) -> None:
        self.custom = custom
        self.core = core
        self.env = self.as_gymnasium(custom.env)

    @staticmethod
    @abstractmethod
    def find_core(env: Any) -> Any:
        """The environment of this family that `env` is or wraps, or else None."""

    def as_gymnasium(self, env: Any) -> gymnasium.Env:
        """The user's environment behind Gymnasium's `reset` and `step`."""
        return env

    @abstractmethod
    def find_physics(self) -> Physics:
        """The current model and data. A reset may replace them."""

    def physics(self) -> Physics:
        if self.custom.physics:
            return Physics(*self.custom.physics(self.custom.env))
        return self.find_physics()

    def visibility(self) -> Visibility:
        """What the simulator's own renderer draws."""
        return Visibility.from_option(mujoco.MjvOption())

    def prepare_view(self, data: mujoco.MjData) -> None:  # noqa: B027
        """Make the changes that the simulator makes before it renders, in a copy of its data."""

    def free_camera(self, model: mujoco.MjModel, data: mujoco.MjData) -> mujoco.MjvCamera:
        camera = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, camera)
        return camera

    def default_cameras(self, names: list[str]) -> list[str]:
        """The cameras that the environment observes through, among the model's `names`."""
        observed = [key for key in _keys(self.env.observation_space) if key in names]
        return observed or names[:1] or [FREE_CAMERA]

    def hz(self) -> float | None:
        return self.env.metadata.get("render_fps")

    def horizon(self) -> int | None:
        return self.env.spec.max_episode_steps if self.env.spec else None

    def success(self, info: Mapping[str, Any]) -> bool | None:
        """Whether the step that gave `info` did the task, or None if nothing says."""
        return next((bool(info[key]) for key in SUCCESS_KEYS if key in info), None)

    def vectors(self, observation: Any) -> dict[str, np.ndarray]:
        """The observation's numbers by name, without its images."""
        entries = observation if isinstance(observation, Mapping) else {"observation": observation}
        arrays = {key: np.asarray(value) for key, value in entries.items()}
        return {
            key: array.astype(float).ravel()
            for key, array in arrays.items()
            if array.dtype.kind in "biuf" and array.ndim < 3
        }

    def joint_vectors(self) -> dict[str, np.ndarray]:
        """The robot's "qpos" and "qvel", if the simulator records them in a layout of its own."""
        return {}

    def proprioception_keys(self, keys: list[str]) -> list[str]:
        """Those of the observation's `keys` that describe the robot alone."""
        return ["agent_pos" if "agent_pos" in keys else "qpos"]

    def take_over(self) -> None:  # noqa: B027
        """Prepare an environment that invar alone will run: stop its own rendering."""

    def restore(self, state: np.ndarray, env_state: np.ndarray | None, xml: str | None) -> Any:
        """Set the physics to a recorded state. Returns its observation, if one can be had."""
        if xml:
            raise InvarError("Only a robosuite environment can load an episode's own model.")
        model, data = self.physics()
        state = np.concatenate([state, [] if env_state is None else env_state])
        moving = model.nq + model.nv
        if len(state) not in (model.nq, moving, moving + model.na):
            raise InvarError(
                f"A recorded state has {len(state)} numbers, but this environment has {model.nq} "
                f"in qpos and {model.nv} in qvel. Was it recorded in another one?"
            )
        state = np.pad(state, (0, moving + model.na - len(state)))
        data.qpos[:], data.qvel[:], data.act[:] = np.split(state, [model.nq, moving])
        mujoco.mj_forward(model, data)
        return {}


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing the module. If it is not imported, nothing is its class."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def find_inner(env: Any, matches: Callable[[Any], object]) -> Any:
    """The outermost match among `env` and the environments that it holds, or else None."""
    pending = deque([(env, 0)])
    seen = set()
    while pending:
        current, depth = pending.popleft()
        if matches(current):
            return current
        seen.add(id(current))
        for value in getattr(current, "__dict__", {}).values():
            is_env = hasattr(type(value), "step") and hasattr(type(value), "reset")
            if is_env and id(value) not in seen and depth < SEARCH_DEPTH:
                pending.append((value, depth + 1))
    return None


def space_of(value: Any) -> gymnasium.Space:
    """The widest space that holds values of this structure."""
    if isinstance(value, Mapping):
        return gymnasium.spaces.Dict({key: space_of(entry) for key, entry in value.items()})
    array = np.asarray(value)
    if array.dtype.kind == "f":
        return gymnasium.spaces.Box(-np.inf, np.inf, array.shape, array.dtype.type)
    if array.dtype.kind == "b":
        return gymnasium.spaces.Box(0, 1, array.shape, array.dtype.type)
    limits = np.iinfo(array.dtype)
    return gymnasium.spaces.Box(limits.min, limits.max, array.shape, array.dtype.type)


def _keys(space: gymnasium.Space) -> Iterator[str]:
    if isinstance(space, gymnasium.spaces.Dict):
        for key, inner in space.items():
            yield key
            yield from _keys(inner)
