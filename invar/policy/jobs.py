"""The jobs of a simulation worker: to record a demonstration, render one, or run a rollout.

The main process builds them, and a `WorkerPool` calls them. MuJoCo is imported only in that call.
"""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from invar.errors import InvarError
from invar.policy.episodes import (
    CameraRig,
    Demo,
    EpisodeResult,
    EpisodeSpec,
    PhotoFolders,
    PolicyObservation,
    ShiftConfig,
)
from invar.policy.records import EnvInfo

if TYPE_CHECKING:
    from invar.sim.envs.base import Observation, SimEnv

NOISE_CORRELATION = 0.8  # from one step to the next
QPOS0_TOLERANCE = 1e-6
VIDEO_FPS = 10
VIDEO_SIZE = (192, 192)


@dataclass(frozen=True)
class DescribeEnv:
    """Check that the robot can do the task, and report the environment's rate and cameras."""

    robot: str | None
    task: str

    def __call__(self) -> EnvInfo:
        from invar.sim.envs.registry import robots_for
        from invar.sim.render import camera

        robot = self.robot or robots_for(self.task)[0]
        env, _ = _reset(EpisodeSpec(robot, self.task, 0))
        if self.task == "play":
            raise InvarError("'play' has no goal for a policy to learn. Choose another --task.")
        return EnvInfo(
            robot=robot,
            task=self.task,
            hz=env.metadata["render_fps"],
            cameras=["fixed", *camera.names(env.scene.model)],
            default_cameras=["fixed", *env.own_cameras],
        )


@dataclass(frozen=True)
class NameColumns:
    """Name each entry of the proprioception, and each entry of an action."""

    spec: EpisodeSpec

    def __call__(self) -> tuple[list[str], list[str]]:
        env, observation = _reset(self.spec)
        model = env.scene.model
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

    def __call__(self) -> Demo | None:
        env, observation = _reset(self.spec)
        rng = np.random.default_rng([self.spec.seed, 0])
        arm = env.arm_controls
        steps: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        offset = np.zeros(env.action_space.shape or ())
        for action in env.expert():
            # The noise grows with the arm's speed, so it dies away where the expert slows to grasp.
            step_length = np.linalg.norm((action - steps[-1][2])[arm]) if steps else 0
            push = self.noise * step_length * rng.standard_normal(len(arm))
            offset[arm] = NOISE_CORRELATION * offset[arm] + push
            steps.append((env.data.qpos.copy(), observation["qpos"], action))
            observation, _, success, truncated, _ = env.step(action + offset)
            if success:
                states, proprioception, actions = map(np.array, zip(*steps, strict=True))
                return Demo(states, proprioception, actions, env.scene.model.qpos0.copy())
            if truncated or env.is_lost:
                break
        return None


@dataclass(frozen=True)
class RenderDemo:
    """Render a demonstration's states as (states, views, cameras, H, W, 3).

    The views are `random_views` randomized ones or, if that is 0, the clean one.
    """

    spec: EpisodeSpec
    qpos0: np.ndarray
    states: np.ndarray
    rig: CameraRig
    random_views: int
    photos: PhotoFolders

    def __call__(self) -> np.ndarray:
        rng = np.random.default_rng([self.spec.seed, 2])
        frames = []
        with closing(_Episode(self.spec, self.rig, ShiftConfig(photos=self.photos))) as episode:
            self._check_scene(episode.env.scene.model.qpos0)
            for state in self.states:
                episode.renderer.set_state(state)
                if self.random_views:
                    frames.append(episode.renderer.render_randomized(rng, self.random_views))
                else:
                    frames.append(episode.renderer.render()[None])
        return np.array(frames)

    def _check_scene(self, qpos0: np.ndarray) -> None:
        same_shape = qpos0.shape == self.qpos0.shape
        if not (same_shape and np.allclose(qpos0, self.qpos0, atol=QPOS0_TOLERANCE)):
            raise InvarError(
                f"'{self.spec.task}' now places its objects differently than when these "
                "demonstrations were recorded. Record them again."
            )


@dataclass(frozen=True)
class StartEpisode:
    """Reset an episode, which stays in this worker under `number`, and observe its first state."""

    number: int
    spec: EpisodeSpec
    rig: CameraRig
    shift: ShiftConfig

    def __call__(self) -> PolicyObservation:
        _running[self.number] = _Episode(self.spec, self.rig, self.shift)
        return _running[self.number].observe()


@dataclass(frozen=True)
class ExecuteChunk:
    """Execute actions in a started episode. Returns the next observation, or else its result."""

    number: int
    actions: np.ndarray

    def __call__(self) -> PolicyObservation | EpisodeResult:
        episode = _running[self.number]
        for action in self.actions:
            if result := episode.step(action):
                _running.pop(self.number).close()
                return result
        return episode.observe()


@dataclass(frozen=True)
class WriteEpisodeVideo:
    """Render an episode's states to a video, with its cameras side by side."""

    spec: EpisodeSpec
    cameras: tuple[str, ...]
    shift: ShiftConfig
    states: np.ndarray
    path: Path

    def __call__(self) -> None:
        from invar.data.real.video import video_writer

        episode = _Episode(self.spec, CameraRig(self.cameras, VIDEO_SIZE), self.shift)
        with closing(episode), video_writer(self.path, VIDEO_FPS) as add_frame:
            for step in range(0, len(self.states), episode.env.metadata["render_fps"] // VIDEO_FPS):
                episode.renderer.set_state(self.states[step])
                add_frame(np.hstack(list(episode.renderer.render(step))))


def _reset(spec: EpisodeSpec) -> tuple["SimEnv", "Observation"]:
    from invar.sim.envs.registry import open_env

    env = open_env(spec.robot, spec.task)
    return env, env.reset(seed=spec.seed)[0]


class _Episode:
    """An environment that has been reset, its renderer, and the steps that it has taken since."""

    def __init__(self, spec: EpisodeSpec, rig: CameraRig, shift: ShiftConfig) -> None:
        from invar.policy.rendering import EpisodeRenderer

        self.env, self.observation = _reset(spec)
        self.renderer = EpisodeRenderer(self.env, rig, shift, spec.seed)
        self.states = [self.env.data.qpos.copy()]
        self.coverages: list[float] = []

    def close(self) -> None:
        self.renderer.close()

    def observe(self) -> PolicyObservation:
        frames = self.renderer.render(step=len(self.states) - 1)
        return PolicyObservation(frames, self.observation["qpos"])

    def step(self, action: np.ndarray) -> EpisodeResult | None:
        """Execute one action, and return the episode's result if that ends it."""
        self.observation, _, success, truncated, info = self.env.step(action)
        self.states.append(self.env.data.qpos.copy())
        if "coverage" in info:
            self.coverages.append(info["coverage"])
        if success or truncated or self.env.is_lost:
            return EpisodeResult(success, max(self.coverages, default=None), np.array(self.states))
        return None


_running: dict[int, _Episode] = {}  # this worker's episodes, by number
