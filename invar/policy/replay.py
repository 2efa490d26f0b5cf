"""A user's demonstrations as scenes and states, which can be rendered again. It runs in a worker.

An episode's scene is the one that --mjcf names, or else the model stored with it, or else the
environment's.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import mujoco
import numpy as np

from invar._utils.progress import console
from invar.data.real.demonstrations import last_part, open_demonstrations
from invar.errors import InvarError, suggest
from invar.policy.episodes import ReplaySource, StateArrays
from invar.policy.external import env_label, require_env
from invar.policy.rendering import snapshot, unstack_states
from invar.sim import mjcf
from invar.sim.demo_scenes import hide_markers, load_stored_spec
from invar.sim.envs.adapters import robosuite
from invar.sim.envs.base import Observation, SimEnv
from invar.sim.envs.episode_renderer import Viewable
from invar.sim.envs.external import ExternalEnv
from invar.sim.envs.registry import open_external
from invar.sim.envs.spec import EnvSpec
from invar.sim.render import camera
from invar.sim.render.camera import Viewpoint
from invar.sim.scene import Scene
from invar.sim.state import SceneState
from invar.sim.visibility import Visibility, names

ROBOSUITE_CAMERAS = ("agentview", "robot0_eye_in_hand")  # the two that robomimic renders
OBJECT_COLUMNS = ("env_state", "environment_state")  # ACT's and LeRobot's
POSE_COLUMNS = ("mocap_pos", "mocap_quat", "body_pos", "body_quat", "site_pos")
POSE_TOLERANCE = 1e-3
SEED_TOLERANCE = 1e-4  # m or rad
SEEDS_TRIED = 6

VisibilityOverrides = tuple[
    tuple[int, ...], tuple[int, ...], tuple[str, ...]
]  # as `overridden` takes


@lru_cache(maxsize=1)
def external_env(spec: EnvSpec) -> SimEnv:
    """This worker's one copy of the user's environment, which takes seconds to build."""
    return open_external(spec)


@lru_cache(maxsize=1)
def check_seeding(spec: EnvSpec) -> None:
    """Refuse an environment in which policies could not be compared on the same episodes."""
    env = external_env(spec)

    def start(seed: int) -> np.ndarray:
        env.reset(seed=seed)
        data = env.data
        return np.concatenate([data.qpos, data.geom_xpos.ravel(), data.site_xpos.ravel()])

    def is_first(other: np.ndarray) -> bool:
        return other.shape == first.shape and np.allclose(other, first, atol=SEED_TOLERANCE)

    first = start(0)
    never_varies = all(is_first(start(seed)) for seed in range(1, SEEDS_TRIED))
    if not is_first(start(0)):
        raise InvarError(
            f"{env_label(spec)} starts differently after two resets with the same seed, so its "
            "episodes cannot be repeated or paired. In its reset, call super().reset(seed=seed), "
            "and sample only from self.np_random."
        )
    if never_varies:
        console.print(
            f"Warning: {env_label(spec)} starts in the same state for {SEEDS_TRIED} seeds. If it "
            "always does, every rollout repeats the start of the demonstrations."
        )


class RecordedRows(NamedTuple):
    """An episode's simulator states, with a row for each step."""

    state: np.ndarray  # qpos and perhaps qvel, or the robot's part if there are `objects`
    objects: np.ndarray | None
    poses: StateArrays  # any of POSE_COLUMNS


@dataclass(eq=False)
class _Stage:
    """A scene that no environment runs. The user's environment may lend it free cameras."""

    scene: Scene
    data: mujoco.MjData
    env: SimEnv | None
    object_area: np.ndarray | None = None  # Only the clutter of a rollout needs it.

    def viewpoint(self, camera_name: str) -> Viewpoint:
        if self.env and camera_name not in camera.names(self.scene.model):
            return self.env.viewpoint(camera_name)
        return Viewpoint(camera_name)


class DemoReplay:
    """Gives each episode's scene and states. It holds one episode's scene at a time."""

    def __init__(self, source: ReplaySource, overrides: VisibilityOverrides = ((), (), ())) -> None:
        self.source = source
        self.demos = open_demonstrations(source.path)
        self._overrides = overrides
        self._load_stage = lru_cache(maxsize=1)(self._load_stage_uncached)
        if not (source.has_model and len(self.demos)):
            raise InvarError(
                f"{source.path} stores no MuJoCo model. Name the one that its states belong to, "
                "with --env or --mjcf."
            )
        self._has_own_model = bool(source.mjcf or self.demos.model_xml(0))
        if source.env and not (source.mjcf or self.demos.env_args) and self._has_own_model:
            try:
                self.stage(0)
            except InvarError:  # Its assets are elsewhere, and the environment has the same model.
                self._has_own_model = False

    @property
    def env(self) -> SimEnv | None:
        """The environment that the user named, or the one that renders for want of a model."""
        return external_env(self._env_spec) if self._env_spec else None

    @cached_property
    def _env_spec(self) -> EnvSpec | None:
        if self.source.env or self._has_own_model:
            return self.source.env
        return require_env(None, self.source.path)

    def stage(self, number: int) -> Viewable:
        if not self._has_own_model:
            assert self.env
            return self.env
        if self.source.mjcf:
            return self._load_stage(None)
        if xml := self.demos.model_xml(number):
            return self._load_stage(xml)
        raise InvarError(f"In {self.source.path}, {self.demos.names[number]} has no model_file.")

    def _load_stage_uncached(self, xml: str | None) -> _Stage:
        name = f"the model in {self.source.path}" if xml else str(self.source.mjcf)
        if xml:
            spec = load_stored_spec(xml, name, self.demos.files()[0].parent)
            _, site_groups, _ = self._overrides
            if self.demos.env_args and not site_groups:
                hide_markers(spec, keep=_opaque_sites(self.env.scene.model) if self.env else ())
        else:
            assert self.source.mjcf
            spec = mjcf.load_spec(self.source.mjcf)
        usual = robosuite.VISIBILITY if self.demos.env_args else Visibility()
        visibility = self.env.scene.visibility if self.env else usual
        with mjcf.compiling(name):
            scene = Scene(spec, visibility=visibility.overridden(*self._overrides))
        return _Stage(scene, mjcf.rest_state(scene.model), self.env)

    def cameras(self) -> list[str]:
        in_model = camera.names(self.stage(0).scene.model)
        return list(dict.fromkeys([*in_model, *(self.env.cameras if self.env else ())]))

    def default_cameras(self) -> list[str]:
        """The cameras whose frames are stored, or else those that the environment observes."""
        cameras = self.cameras()
        options = self.demos.env_args["env_kwargs"] if self.demos.env_args else {}
        preferences = [
            self.demos.cameras,
            self.env.default_cameras if self.env and self.source.env else [],
            np.ravel(options.get("camera_names") or []).tolist(),
            ROBOSUITE_CAMERAS if self.demos.env_args else (),
        ]
        for preferred in preferences:
            if present := [name for name in preferred if name in cameras]:
                return present
        return cameras

    def fingerprint(self) -> str:
        """A hash of what renders the demonstrations, beside their own content."""
        env = self._env_spec.fingerprint() if self._env_spec else ""
        scene = self.stage(0).scene.hash if self._has_own_model else ""
        return hashlib.sha256(f"{env}{scene}{self.state_columns}".encode()).hexdigest()[:16]

    @cached_property
    def state_columns(self) -> list[str]:
        """The columns that the user named, or the only one that is as wide as the model's state."""
        demos = self.demos
        if self.source.state_columns:
            return [
                demos.find_column(name, "--state-columns") for name in self.source.state_columns
            ]
        model = self.stage(0).scene.model
        candidates = demos.state_candidates()
        fitting = [name for name in candidates if demos.columns[name] in _state_widths(model)]
        robot = demos.default_proprioception()
        fitting = [name for name in fitting if name not in robot] or fitting
        objects = [name for name in candidates if last_part(name) in OBJECT_COLUMNS]
        if len(fitting) == 1:
            return fitting
        if not fitting and len(robot) == len(objects) == 1:
            return robot + objects
        found = ", ".join(f"{name} ({demos.columns[name]})" for name in fitting or candidates)
        raise InvarError(
            f"{demos.path} has {'several columns' if fitting else 'no column'} that could be the "
            f"state of this model, whose qpos has {model.nq} numbers and qvel {model.nv}"
            f"{f': it has {found}' if found else ''}. Check the model, or give --state-columns. "
            f"{suggest('state', demos.columns)}"
        )

    @cached_property
    def pose_columns(self) -> dict[str, str]:
        """The columns that hold what moves outside qpos, by MuJoCo's name for it."""
        return {last_part(n): n for n in self.demos.columns if last_part(n) in POSE_COLUMNS}

    def rows(self, number: int) -> RecordedRows:
        columns = self.demos.read(number, [*self.state_columns, *self.pose_columns.values()])
        where = f"In {self.source.path}, episode {self.demos.names[number]}"
        if len(set(map(len, columns.values()))) > 1 or not all(map(np.size, columns.values())):
            raise InvarError(f"{where} has no states, or columns of unequal lengths. Remove it.")
        if not all(np.isfinite(values).all() for values in columns.values()):
            raise InvarError(f"{where} has a state that is not a number. Remove it.")
        poses = {field: columns[name] for field, name in self.pose_columns.items()}
        parts = [columns[name] for name in self.state_columns]
        state = np.hstack(parts)
        model = self.stage(0 if self.env else number).scene.model
        if state.shape[1] not in _state_widths(model):
            if len(parts) == 2 and not self._has_own_model:  # The environment knows ACT's layout.
                return RecordedRows(parts[0], parts[1], poses)
            raise InvarError(
                f"{where} has states of {state.shape[1]} numbers, but the model's qpos has "
                f"{model.nq} and its qvel {model.nv}. Check the model, or give --state-columns."
            )
        state = state[:, int(_starts_with_time(model, state)) :][:, : model.nq + model.nv]
        if problem := next(mjcf.implausible(model, state[:, : model.nq]), None):
            raise InvarError(f"{where}, {problem}, and that the states belong to this model.")
        return RecordedRows(state, None, poses)

    def states(self, number: int, steps: Sequence[int] | None = None) -> list[SceneState]:
        """An episode's states at these steps, or by default at all of them."""
        rows = self.rows(number)
        steps = range(len(rows.state)) if steps is None else steps
        stage = self.stage(number)
        model = stage.scene.model
        if isinstance(stage, SimEnv):
            stage.reset(seed=0)
            qpos = []
            for step in steps:
                restore(stage, rows, step)
                qpos.append(stage.data.qpos.copy())
        else:
            qpos = list(rows.state[steps, : model.nq])
        arrays = {"qpos": np.array(qpos)}
        for field, values in rows.poses.items():
            shape = getattr(stage.data if field.startswith("mocap") else model, field).shape
            if values.shape[1] != np.prod(shape):
                raise InvarError(
                    f"In {self.source.path}, {self.pose_columns[field]} has {values.shape[1]} "
                    f"numbers a step, and the model's has the shape {shape}. Check the model."
                )
            arrays[field] = values[steps].reshape(len(steps), *shape)
        return unstack_states(arrays, stage)

    def check_complete(self) -> None:
        """Refuse states that leave out something that the environment moves at each reset."""
        if not self.env or (self._has_own_model and not self.source.mjcf):
            return
        resets = []
        for seed in range(3):
            self.env.reset(seed=seed)
            resets.append(snapshot(self.env))
        for field in sorted(set(POSE_COLUMNS) - set(self.pose_columns)):
            if np.ptp([arrays[field] for arrays in resets], axis=0).max(initial=0) > POSE_TOLERANCE:
                raise InvarError(
                    f"The environment changes {field} at each reset, which {self.source.path} does "
                    f"not store, so its frames cannot be rendered again. Add a column '{field}'."
                )


open_replay = lru_cache(maxsize=1)(DemoReplay)


def restore(env: SimEnv, rows: RecordedRows, step: int) -> Observation:
    """Put the environment in a recorded step's state, and observe it."""
    if not isinstance(env, ExternalEnv):
        raise InvarError("A built-in task cannot replay recorded states. Give --mjcf a scene.")
    return env.restore(rows.state[step], None if rows.objects is None else rows.objects[step])


def _opaque_sites(model: mujoco.MjModel) -> set[str]:
    alphas = zip(names(model, "site"), model.site_rgba[:, 3], strict=True)
    return {name for name, alpha in alphas if name and alpha > 0}


def _state_widths(model: mujoco.MjModel) -> set[int]:
    """The widths of qpos alone, and of qpos and qvel with or without time and activations."""
    moving = model.nq + model.nv
    return {model.nq, moving, moving + 1, moving + model.na, moving + model.na + 1}


def _starts_with_time(model: mujoco.MjModel, state: np.ndarray) -> bool:
    extra = state.shape[1] - model.nq - model.nv
    if extra == model.na == 1:  # One more column is either the time or the one activation.
        return bool((np.diff(state[:, 0]) > 0).all())
    return extra in (1, model.na + 1)
