"""The jobs of a simulation worker: to record a demonstration, render one, or run a rollout.

The main process builds them, and a `WorkerPool` calls them. MuJoCo is imported only in that call.
"""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from invar.data.real.demonstrations import PROPRIOCEPTION, last_part
from invar.errors import InvarError, suggest
from invar.policy.episodes import (
    CameraRig,
    Demo,
    EpisodeResult,
    EpisodeSpec,
    PhotoFolders,
    PolicyObservation,
    ShiftConfig,
    StateArrays,
)
from invar.policy.external import env_label
from invar.policy.records import EnvInfo
from invar.sim.envs.spec import EnvSpec

if TYPE_CHECKING:
    from invar.sim.envs.base import Observation, SimEnv

NOISE_CORRELATION = 0.8  # from one step to the next
QPOS0_TOLERANCE = 1e-6
VIDEO_FPS = 10
VIDEO_SIZE = (192, 192)


@dataclass(frozen=True)
class DescribeEnv:
    """Check that the environment has an expert to record, and report its rate and cameras."""

    robot: str | None
    task: str
    env: EnvSpec | None = None

    def __call__(self) -> EnvInfo:
        from invar.policy.replay import check_seeding
        from invar.sim.envs.registry import robots_for

        if self.env:
            check_seeding(self.env)
            spec = EpisodeSpec("", env_label(self.env), 0, self.env)
        else:
            spec = EpisodeSpec(self.robot or robots_for(self.task)[0], self.task, 0)
        env, _ = _reset(spec)
        if spec.task == "play":
            raise InvarError("'play' has no goal for a policy to learn. Choose another --task.")
        if not env.has_expert:
            raise InvarError(
                f"{spec.task} has no expert to record. Give demonstrations with --data, or give "
                "--env a factory that returns invar.CustomEnv(env, expert=generator_function)."
            )
        info = EnvInfo(
            robot=spec.robot,
            task=spec.task,
            hz=env.hz,
            cameras=env.cameras,
            default_cameras=env.default_cameras,
        )
        if self.env:
            info["proprioception"] = list(env.proprioception_keys)
        return info


class ExternalInfo(NamedTuple):
    """What a user's environment takes and gives."""

    hz: float
    action_size: int
    cameras: list[str]
    default_cameras: list[str]
    sizes: dict[str, int]  # of each vector that it observes
    proprioception: tuple[str, ...]  # the usual ones among those

    def proprioception_keys(self, columns: Sequence[str]) -> tuple[str, ...]:
        """The vectors that stand for a policy's columns. LeRobot's state is the usual ones."""
        if list(columns) in ([], [PROPRIOCEPTION]):
            return self.proprioception
        keys = tuple(name if name in self.sizes else last_part(name) for name in columns)
        if missing := [key for key in keys if key not in self.sizes]:
            raise InvarError(
                f"The policy reads '{missing[0]}', which the environment does not observe. "
                f"{suggest(missing[0], self.sizes)} Train with another --proprioception, or add it "
                "with invar.CustomEnv(env, proprioception=function)."
            )
        return keys

    def size_of(self, keys: Sequence[str]) -> int:
        return sum(self.sizes[key] for key in keys)


@dataclass(frozen=True)
class DescribeExternal:
    """Open a user's environment, and report on it."""

    env: EnvSpec

    def __call__(self) -> ExternalInfo:
        from invar.policy.replay import check_seeding, external_env

        check_seeding(self.env)
        env = external_env(self.env)
        observation, _ = env.reset(seed=0)
        return ExternalInfo(
            hz=env.hz,
            action_size=math.prod(env.action_space.shape or ()),
            cameras=env.cameras,
            default_cameras=env.default_cameras,
            sizes={key: len(vector) for key, vector in observation.items()},
            proprioception=env.proprioception_keys,
        )


@dataclass(frozen=True)
class NameColumns:
    """Name each entry of the proprioception, and each entry of an action."""

    spec: EpisodeSpec

    def __call__(self) -> tuple[list[str], list[str]]:
        env, observation = _reset(self.spec)
        model = env.scene.model
        if self.spec.env:  # Its actions may be for a controller, and not for the actuators.
            count = math.prod(env.action_space.shape or ())
            return env.proprioception_names(observation), [f"action.{n}" for n in range(count)]
        if not model.nu:  # Push-T has no actuators, since MuJoCo only renders it.
            return ["x", "y"], ["x", "y"]
        joints = [model.joint(joint).name for joint in range(len(observation["qpos"]))]
        return joints, [model.actuator(control).name for control in range(model.nu)]


@dataclass(frozen=True)
class RecordDemo:
    """Run the expert, and return its demonstration if it succeeds.

    Correlated noise is added to the actions that are executed, and not to those that are recorded.
    """

    spec: EpisodeSpec
    noise: float
    stop_after: int | None = None
    """Return the first steps, this many, without waiting for success."""

    def __call__(self) -> Demo | None:
        from invar.policy.rendering import snapshot, stack_snapshots

        env, observation = _reset(self.spec)
        rng = np.random.default_rng([self.spec.seed, 0])
        arm = env.arm_controls
        steps: list[tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]] = []
        offset = np.zeros(env.action_space.shape or ())
        for action in env.expert():
            # The noise grows with the arm's speed, so it dies away where the expert slows to grasp.
            step_length = np.linalg.norm((action - steps[-1][2])[arm]) if steps else 0
            push = self.noise * step_length * rng.standard_normal(len(arm))
            offset[arm] = NOISE_CORRELATION * offset[arm] + push
            steps.append((snapshot(env), env.proprioception(observation), action))
            observation, _, success, truncated, _ = env.step(action + offset)
            if success or len(steps) == self.stop_after:
                states, proprioception, actions = zip(*steps, strict=True)
                qpos, rest = stack_snapshots(states)
                placed = env.scene.model.qpos0.copy()
                return Demo(qpos, np.array(proprioception), np.array(actions), placed, rest)
            if truncated or env.is_lost:
                break
        return None


@dataclass(frozen=True)
class RenderDemo:
    """Render a demonstration's states as (states, views, H, W, 3) for each camera.

    The views are `random_views` randomized ones or, if that is 0, the clean one.
    """

    spec: EpisodeSpec
    qpos0: np.ndarray
    states: StateArrays
    rig: CameraRig
    random_views: int
    photos: PhotoFolders

    def __call__(self) -> list[np.ndarray]:
        from invar.policy.rendering import render_states, unstack_states

        env = self.open_scene()
        rng = np.random.default_rng([self.spec.seed, 2])
        states = unstack_states(self.states, env)
        return render_states(env, states, self.rig, self.random_views, self.photos, rng)

    def open_scene(self) -> "SimEnv":
        """The environment, reset to the scene that the demonstration was recorded in."""
        env, _ = _reset(self.spec)
        qpos0 = env.scene.model.qpos0
        same_shape = qpos0.shape == self.qpos0.shape
        if not (same_shape and np.allclose(qpos0, self.qpos0, atol=QPOS0_TOLERANCE)):
            raise InvarError(
                f"'{self.spec.task}' now places its objects differently than when these "
                "demonstrations were recorded. Record them again."
            )
        return env


@dataclass(frozen=True)
class StartEpisode:
    """Reset an episode, which stays in this worker's `slot`, and observe its first state."""

    slot: int
    spec: EpisodeSpec
    rig: CameraRig
    shift: ShiftConfig

    def __call__(self) -> PolicyObservation:
        _running[self.slot] = _Episode(self.spec, self.rig, self.shift)
        return _running[self.slot].observe()


@dataclass(frozen=True)
class ExecuteChunk:
    """Execute actions in a started episode. Returns the next observation, or else its result."""

    slot: int
    actions: np.ndarray

    def __call__(self) -> PolicyObservation | EpisodeResult:
        episode = _running[self.slot]
        for action in self.actions:
            if result := episode.step(action):
                _running.pop(self.slot).close()
                return result
        return episode.observe()


@dataclass(frozen=True)
class WriteEpisodeVideo:
    """Render an episode's states to a video, with its cameras side by side."""

    spec: EpisodeSpec
    cameras: tuple[str, ...]
    shift: ShiftConfig
    result: EpisodeResult
    path: Path

    def __call__(self) -> None:
        from invar.data.real.video import video_writer
        from invar.policy.rendering import unstack_states

        rig = CameraRig(self.cameras, (VIDEO_SIZE,) * len(self.cameras))
        with closing(_Episode(self.spec, rig, self.shift)) as episode:
            env = episode.env
            arrays = {"qpos": self.result.states} | (self.result.rest_of_state or {})
            states = unstack_states(arrays, env)
            stride = max(1, int(env.hz // VIDEO_FPS))
            with video_writer(self.path, env.hz / stride) as add_frame:
                for step in range(0, len(states), stride):
                    env.set_state(states[step])
                    add_frame(np.hstack(episode.renderer.render(step)))


def _reset(spec: EpisodeSpec) -> tuple["SimEnv", "Observation"]:
    from invar.policy.replay import external_env
    from invar.sim.envs.registry import open_env

    env = external_env(spec.env) if spec.env else open_env(spec.robot, spec.task)
    return env, env.reset(seed=spec.seed)[0]


class _Episode:
    """An environment that has been reset, its renderer, and the steps that it has taken since."""

    def __init__(self, spec: EpisodeSpec, rig: CameraRig, shift: ShiftConfig) -> None:
        from invar.policy.rendering import RigRenderer, snapshot

        self.spec = spec
        self.env, self.observation = _reset(spec)
        self.renderer = RigRenderer.for_episode(self.env, rig, shift, spec.seed)
        self.states = [snapshot(self.env)]
        self.coverages: list[float] = []

    def close(self) -> None:
        self.renderer.close()

    def observe(self) -> PolicyObservation:
        frames = self.renderer.render(step=len(self.states) - 1)
        keys = self.spec.proprioception or None
        return PolicyObservation(frames, self.env.proprioception(self.observation, keys))

    def step(self, action: np.ndarray) -> EpisodeResult | None:
        """Execute one action, and return the episode's result if that ends it."""
        from invar.policy.rendering import snapshot, stack_snapshots

        self.observation, _, success, truncated, info = self.env.step(action)
        self.states.append(snapshot(self.env))
        if "coverage" in info:
            self.coverages.append(info["coverage"])
        is_late = len(self.states) > (self.spec.max_steps or math.inf)
        if success or truncated or is_late or self.env.is_lost:
            coverage = max(self.coverages, default=None)
            return EpisodeResult(success, coverage, *stack_snapshots(self.states))
        return None


_running: dict[int, _Episode] = {}  # this worker's episodes, by slot
