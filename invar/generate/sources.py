"""Where states come from: a robot at play, sampled poses, or a user's recording."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import mujoco
import numpy as np

from invar.corpus import SPLITS
from invar.errors import InvarError
from invar.generate.config import RenderConfig
from invar.generate.plan import ShardPlan, split_sizes
from invar.generate.states import read_states
from invar.sim import mjcf
from invar.sim.env import TaskEnv, run_expert
from invar.sim.renderer import Renderer
from invar.sim.scene import Scene

STRETCHES = 30  # that a recording with few episodes is cut into
MIN_RECORDED_EPISODES = 3


@dataclass(frozen=True)
class Episode:
    scene: Scene
    robot: str
    task: str
    states: np.ndarray  # (steps, nq)
    actions: np.ndarray | None = None  # (steps, nu)
    name: str | None = None  # a recorded episode keeps one name, however often it is visited


class Source(Protocol):
    def episode(self, rng: np.random.Generator, plan: ShardPlan, number: int) -> Episode: ...

    def renderer(self, episode: Episode) -> AbstractContextManager[Renderer]: ...

    def identity(self) -> dict[str, Any]:
        """What the config's file names stood for, so that resuming can notice a change."""
        ...


def open_source(config: RenderConfig) -> Source:
    if config.mjcf is None:
        return Play(config)
    path = Path(config.mjcf).expanduser()
    return Recording(config, path, Path(config.states)) if config.states else Poses(config, path)


class Play:
    def __init__(self, config: RenderConfig) -> None:
        self.config = config

    def episode(self, rng: np.random.Generator, plan: ShardPlan, number: int) -> Episode:
        env = TaskEnv(self.config.robot, "play", plan.split)
        states, actions, _ = run_expert(env, int(rng.integers(2**62)))
        return Episode(env.scene, self.config.robot, "play", states, actions)

    def renderer(self, episode: Episode) -> AbstractContextManager[Renderer]:
        return Renderer(episode.scene, self.config.height, self.config.width)

    def identity(self) -> dict[str, Any]:
        return {}


class Poses:
    def __init__(self, config: RenderConfig, path: Path) -> None:
        self.config, self.scene = config, mjcf.load_scene(path)
        self.name = self.scene.model.names.split(b"\0")[0].decode(errors="replace")

    def episode(self, rng: np.random.Generator, plan: ShardPlan, number: int) -> Episode:
        spread, count = self.config.pose_spread, plan.pairs_per_episode
        poses = [mjcf.sample_pose(rng, self.scene, spread) for _ in range(count)]
        return Episode(self.scene, self.name, "poses", np.array(poses))

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(self.scene, self.config.height, self.config.width)

    def renderer(self, episode: Episode) -> AbstractContextManager[Renderer]:
        return nullcontext(self._renderer)

    def identity(self) -> dict[str, Any]:
        return {"scene": self.scene.hash}


class Recording(Poses):
    def __init__(self, config: RenderConfig, path: Path, states: Path) -> None:
        super().__init__(config, path)
        episodes = read_states(states.expanduser(), self.scene.model.nq)
        every_state = np.concatenate(episodes)
        if len(every_state) < len(SPLITS):
            raise InvarError(f"{states} has too few states: train, val and test need one each.")
        _check_plausible(self.scene.model, every_state, states)
        lengths = np.array([len(episode) for episode in episodes])
        self.hash = hashlib.sha256(every_state.tobytes() + lengths.tobytes()).hexdigest()[:16]
        self.cut_by_time = len(episodes) < MIN_RECORDED_EPISODES
        if self.cut_by_time:
            episodes = np.array_split(every_state, min(STRETCHES, len(every_state)))
        self.episodes = episodes
        # The last ones are held out, so that a recording cut by time has only two seams.
        held = max(1, len(episodes) * split_sizes(config)["val"] // config.pairs)
        numbers = np.split(np.arange(len(episodes)), [-2 * held, -held])
        self.numbers = dict(zip(SPLITS, numbers, strict=True))

    def episode(self, rng: np.random.Generator, plan: ShardPlan, number: int) -> Episode:
        numbers = self.numbers[plan.split]
        chosen = numbers[(plan.first_pair // plan.pairs_per_episode + number) % len(numbers)]
        return Episode(
            self.scene, self.name, "recorded", self.episodes[chosen], name=f"recorded-{chosen}"
        )

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"states": self.hash, "cut_by_time": self.cut_by_time}


def _check_plausible(model: mujoco.MjModel, states: np.ndarray, path: Path) -> None:
    for problem in _implausible(model, states):
        raise InvarError(f"In {path}, {problem}, and that the columns are in the order of qpos.")


def _implausible(model: mujoco.MjModel, states: np.ndarray) -> Iterator[str]:
    kinds = mujoco.mjtJoint
    for joint, (kind, at) in enumerate(
        zip(model.jnt_type.tolist(), model.jnt_qposadr, strict=True)
    ):
        name = model.joint(joint).name or f"joint {joint}"
        if kind in (kinds.mjJNT_FREE, kinds.mjJNT_BALL):
            at += 3 * (kind == kinds.mjJNT_FREE)
            if np.abs(np.linalg.norm(states[:, at : at + 4], axis=1) - 1).max() > 0.1:
                yield (
                    f"columns {at} to {at + 3} ({name}) are no unit quaternion. Check that they "
                    "hold w, x, y, z"
                )
        elif model.jnt_limited[joint]:
            low, high = model.jnt_range[joint]
            worst = states[np.abs(states[:, at] - (low + high) / 2).argmax(), at]
            if not low - (high - low) <= worst <= high + (high - low):
                yield (
                    f"column {at} ({name}) reaches {worst:g}, far outside its range of {low:g} to "
                    f"{high:g}. Check that the units are radians and metres"
                )
