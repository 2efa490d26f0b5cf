"""robosuite's environments, bare or wrapped, and those that a robomimic file describes."""

import copy
import gc
import importlib
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from invar.errors import InvarError, suggest
from invar.sim.envs.adapters.base import (
    Adapter,
    Physics,
    find_inner,
    is_instance,
    space_of,
)
from invar.sim.envs.spec import has_robosuite
from invar.sim.visibility import Visibility

# Group 0 holds the collision shapes. Sites are drawn, but a reset makes most of them transparent.
VISIBILITY = Visibility(geom_groups=(1, 2), site_groups=(0, 1, 2), reflections=True)
# These are robomimic's default observations of the robot, in its order.
PROPRIOCEPTION = ("eef_pos", "eef_quat", "gripper_qpos")
HEADLESS = {"has_renderer": False, "has_offscreen_renderer": False, "use_camera_obs": False}


class RobosuiteAdapter(Adapter):
    """Reads a robosuite environment's `sim`, which a hard reset replaces."""

    @staticmethod
    def find_core(env: Any) -> Any:
        return find_inner(env, lambda e: is_instance(e, "robosuite.environments.base", "MujocoEnv"))

    def as_gymnasium(self, env: Any) -> gymnasium.Env:
        if isinstance(env, gymnasium.Env):
            return _SeededWrapper(env, self.core)
        return _RobosuiteEnv(env, self.core)

    def find_physics(self) -> Physics:
        return Physics(self.core.sim.model._model, self.core.sim.data._data)

    def visibility(self) -> Visibility:
        if context := self.core.sim._render_context_offscreen:
            return Visibility.from_option(context.vopt)
        shown = (self.core.render_collision_mesh, self.core.render_visual_mesh, True)
        return replace(VISIBILITY, geom_groups=tuple(np.flatnonzero(shown).tolist()))

    def default_cameras(self, names: list[str]) -> list[str]:
        observed = [name for name in getattr(self.core, "camera_names", ()) if name in names]
        return observed or super().default_cameras(names)

    def hz(self) -> float:
        return self.core.control_freq

    def horizon(self) -> int:
        return super().horizon() or self.core.horizon

    def success(self, info: Any) -> bool:
        return bool(self.core._check_success())

    def vectors(self, observation: Any) -> dict[str, np.ndarray]:
        vectors = super().vectors(self.core._get_observations())  # A wrapper may flatten its own.
        if "object-state" in vectors:
            vectors["object"] = vectors.pop("object-state")  # This is robomimic's name for it.
        return vectors

    def proprioception_keys(self, keys: list[str]) -> list[str]:
        pattern = re.compile(rf"robot\d+_(left_|right_)?({'|'.join(PROPRIOCEPTION)})")
        return sorted(filter(pattern.fullmatch, keys)) or super().proprioception_keys(keys)

    def take_over(self) -> None:
        core = self.core
        for name, value in HEADLESS.items():
            setattr(core, name, value)
        for observable in core._observables.values():
            if observable.modality == "image":
                observable.set_enabled(False)
        if context := core.sim._render_context_offscreen:
            # A context frees its buffers in whichever one is current, so that must be its own.
            context.gl_ctx.make_current()
            core.sim._render_context_offscreen = context = None
            gc.collect()
        if not core.hard_reset:
            self._rebuild()

    def _rebuild(self) -> None:
        """Build the model again from a fixed seed, since building samples the objects' sizes."""
        hard_reset = self.core.hard_reset
        self.core.hard_reset = True
        self.env.reset(seed=0)
        self.core.hard_reset = hard_reset

    def restore(self, state: np.ndarray, env_state: np.ndarray | None, xml: str | None) -> Any:
        if xml:
            self.core.reset_from_xml_string(xml)  # It moves asset paths to this installation.
        model, data = self.physics()
        if len(state) == 1 + model.nq + model.nv:
            data.time = state[0]
            state = state[1:]
        super().restore(state, env_state, None)
        return self.core._get_observations(force_update=True)


def make_task(task: str, arguments: dict[str, Any]) -> Any:
    """A task of robosuite's own registry. `arguments` are data, which may come from a file."""
    if not has_robosuite():
        raise InvarError(f"The task {task} needs robosuite. Run: pip install robosuite")
    logging.getLogger("robosuite_logs").addFilter(lambda record: record.levelno >= logging.ERROR)
    robosuite = importlib.import_module("robosuite")
    if task not in robosuite.ALL_ENVIRONMENTS:
        raise InvarError(
            f"robosuite has no task '{task}'. {suggest(task, robosuite.ALL_ENVIRONMENTS)} "
            "For a task of another package, give --env module:factory."
        )
    arguments = {"robots": "Panda"} | arguments | HEADLESS | {"renderer": "mujoco"}
    for key in ("env_name", "env_lang", "renderer_config"):
        arguments.pop(key, None)
    controller = arguments.get("controller_configs")
    if isinstance(controller, dict) and "body_parts" not in controller:
        # Before version 1.5, a file held the arm's controller alone. Its actions were in the
        # world's frame, and `control_delta`, which is now ignored, said whether they were relative.
        kind = "delta" if controller.get("control_delta", True) else "absolute"
        controller = {"input_ref_frame": "world", "input_type": kind} | controller
        arguments.setdefault("lite_physics", False)
        factory = robosuite.controllers.composite.composite_controller_factory
        robots = np.atleast_1d(arguments["robots"]).tolist()
        arguments["controller_configs"] = [
            factory.refactor_composite_controller_config(copy.deepcopy(controller), name, ["right"])
            for name in robots
        ]
    return robosuite.make(task, **arguments)


def _seed(core: Any, seed: int | None) -> None:
    """Seed every generator that a reset draws from. Before 1.5.2, that is NumPy's global one."""
    if seed is None:
        return
    if not hasattr(core, "rng"):
        np.random.seed(divmod(seed, 2**32))
    seen: set[int] = set()
    for generator in _generators(core):
        if id(generator) not in seen:
            # Samplers share the environment's generator, so it is seeded in place.
            entropy = [seed, len(seen)] if seen else seed
            generator.bit_generator.state = type(generator.bit_generator)(entropy).state
            seen.add(id(generator))


def _generators(owner: Any) -> Iterator[np.random.Generator]:
    if isinstance(generator := getattr(owner, "rng", None), np.random.Generator):
        yield generator
    samplers = getattr(owner, "samplers", {}).values()
    for sampler in filter(None, [getattr(owner, "placement_initializer", None), *samplers]):
        yield from _generators(sampler)


class _SeededWrapper(gymnasium.Wrapper):
    """robosuite's own `GymWrapper` seeds NumPy's global state, which version 1.5.2 ignores."""

    def __init__(self, env: gymnasium.Env, core: Any) -> None:
        super().__init__(env)
        self.core = core

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        _seed(self.core, seed)
        return self.env.reset(seed=seed if seed is None else seed % 2**32, options=options)


class _RobosuiteEnv(gymnasium.Env):
    """A robosuite environment behind Gymnasium's interface."""

    def __init__(self, env: Any, core: Any) -> None:
        self.env = env
        self.core = core
        low, high = env.action_spec
        self.action_space = gymnasium.spaces.Box(low, high, dtype=np.float64)
        self.observation_space = space_of(env.observation_spec())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        _seed(self.core, seed)
        return self.env.reset(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, out_of_time, info = self.env.step(action)
        return observation, reward, False, out_of_time, info

    def close(self) -> None:
        self.env.close()
