"""The datasets that a policy trains on, and the one that `invar policy demos` makes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from invar._utils.options import flag_name
from invar.data.real.demonstrations import PROPRIOCEPTION
from invar.errors import InvarError, suggest
from invar.policy.config import PolicyConfig
from invar.policy.demos import Demos
from invar.policy.episodes import CameraRig, EpisodeSpec, PhotoFolders
from invar.policy.records import FrameSize
from invar.sim.envs.spec import EnvSpec
from invar.sim.workers import WorkerPool

COLUMN_FIELDS = ("action", "hz", "frames", "mjcf", "state_columns")  # for other formats

FrameBatches = Iterator[list[np.ndarray]]  # A batch has (steps, views, H, W, 3) for each camera.


class EpisodeData(NamedTuple):
    """An episode's proprioception and actions, and the steps at which it is trained on."""

    proprioception: np.ndarray  # (T, P)
    actions: np.ndarray  # (T, A)
    steps: np.ndarray

    def action_chunks(self, length: int) -> np.ndarray:
        """(steps, length, A): the actions from each step on, padded with the episode's last."""
        indices = self.steps[:, None] + np.arange(length)
        return self.actions[np.minimum(indices, len(self.actions) - 1)]


class PolicyDataset(ABC):
    """Episodes to clone. Their states and actions are in memory, and frames come on demand."""

    episodes: list[EpisodeData]
    cameras: tuple[str, ...]
    aspects: list[float]
    """Each camera's width over its height."""
    is_rendered = True
    hz: float
    simulator: EpisodeSpec | None = None
    """Where a policy can be rolled out, with any seed. None if the episodes cannot be simulated."""
    proprioception: tuple[str, ...] = ()
    """The names of the vectors that the proprioception joins. Empty for a built-in task's."""
    fingerprint: str
    """A hash of all that decides the frames."""
    identity: dict[str, Any]
    """Whatever else must stay the same for a training to resume."""

    @property
    def frame_count(self) -> int:
        return sum(len(episode.steps) for episode in self.episodes)

    @abstractmethod
    def frames(self, numbers: range, sizes: Sequence[FrameSize], random_views: int) -> FrameBatches:
        """These episodes' frames at their `steps`, in `random_views` views or the clean one."""

    def _add_episode(
        self, proprioception: np.ndarray, actions: np.ndarray, stride: int, end: int | None = None
    ) -> None:
        end = min(len(actions), end or len(actions))
        # Every rollout queries the policy in its first step, so step 0 is always trained on.
        steps = np.union1d([0], np.arange(len(self.episodes) % stride, end, stride))
        self.episodes.append(EpisodeData(proprioception, actions, steps))


class SimulatedDataset(PolicyDataset):
    """Demonstrations from `invar policy demos`, whose frames are rendered from stored states."""

    def __init__(self, demos: Demos, config: PolicyConfig, workers: WorkerPool) -> None:
        if config.proprioception != PROPRIOCEPTION or any(
            getattr(config, x) for x in COLUMN_FIELDS
        ):
            flags = ", ".join(map(flag_name, ("proprioception", *COLUMN_FIELDS)))
            raise InvarError(f"{demos.folder} describes itself, and takes none of {flags}.")
        env_info = demos.metadata["world"]
        self.demos = demos = demos.in_env(EnvSpec(config.env) if config.env else None)
        self.workers = workers
        self.photos = PhotoFolders.of(config)
        self.fingerprint = demos.fingerprint + (demos.env.fingerprint() if demos.env else "")
        self.identity = {}
        self.cameras = choose_cameras(config, env_info["default_cameras"], env_info["cameras"])
        self.aspects = [1.0] * len(self.cameras)
        self.hz = env_info["hz"]
        self.simulator = replace(demos.spec(0), seed=0)
        self.proprioception = tuple(env_info.get("proprioception", ()))
        self.episodes = []
        for demo in map(demos.read, range(len(demos))):
            end = None if demos.env else _last_change(demo.actions) + 1 + config.stride
            self._add_episode(demo.proprioception, demo.actions, config.stride, end)

    def frames(self, numbers: range, sizes: Sequence[FrameSize], random_views: int) -> FrameBatches:
        rig = CameraRig(self.cameras, tuple(sizes))
        jobs = [
            self.demos.render_job(n, rig, self.episodes[n].steps, random_views, self.photos)
            for n in numbers
        ]
        return iter(self.workers.run(jobs))


def _last_change(actions: np.ndarray) -> int:
    """The step of the last new action. After it, a built-in expert only waits to be scored."""
    changes = np.flatnonzero(np.diff(actions, axis=0).any(axis=1))
    return int(changes[-1]) + 1 if len(changes) else 0


def choose_cameras(config: PolicyConfig, default: list[str], known: list[str]) -> tuple[str, ...]:
    for name in config.cameras or ():
        if name not in known:
            raise InvarError(f"The data has no camera '{name}'. {suggest(name, known)}")
    return tuple(default) if config.cameras is None else config.cameras
