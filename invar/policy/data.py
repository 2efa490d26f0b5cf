"""The datasets that a policy trains on: simulated demonstrations, or a LeRobot dataset."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from invar.errors import InvarError, require_extras, suggest
from invar.policy.config import PolicyConfig
from invar.policy.demos import DEMOS, Demos
from invar.policy.episodes import CameraRig, PhotoFolders
from invar.policy.records import RobotTask
from invar.sim.workers import WorkerPool

ACTION = "action"
FRAMES_PER_BATCH = 32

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
    aspect: float = 1.0  # the frames' width over their height
    hz: float
    robot_task: RobotTask | None = None  # None if the episodes cannot be simulated
    fingerprint: str

    @property
    def frame_count(self) -> int:
        return sum(len(episode.steps) for episode in self.episodes)

    @abstractmethod
    def frames(self, numbers: range, size: tuple[int, int], random_views: int) -> FrameBatches:
        """These episodes' frames at their `steps`, in `random_views` views or the clean one."""

    def _add_episode(self, proprioception: np.ndarray, actions: np.ndarray, stride: int) -> None:
        # The end is trimmed, since the wait for success to be confirmed repeats one frame.
        changes = np.flatnonzero(np.diff(actions, axis=0).any(axis=1))
        last_change = changes[-1] + 1 if len(changes) else 0
        end = min(len(actions), last_change + 1 + stride)
        # Every rollout queries the policy in its first step, so step 0 is always trained on.
        steps = np.union1d([0], np.arange(len(self.episodes) % stride, end, stride))
        self.episodes.append(EpisodeData(proprioception, actions, steps))


def open_data(path: Path, config: PolicyConfig, workers: WorkerPool) -> PolicyDataset:
    if (path / DEMOS).is_file():
        return SimulatedDataset(Demos.open(path), config, workers)
    if (path / "meta/info.json").is_file():
        return RecordedDataset(path, config)
    raise InvarError(
        f"{path} is not a LeRobot dataset or a folder from `invar policy demos`. Check the path."
    )


class SimulatedDataset(PolicyDataset):
    """Demonstrations from `invar policy demos`, whose frames are rendered from stored states."""

    def __init__(self, demos: Demos, config: PolicyConfig, workers: WorkerPool) -> None:
        env_info = demos.metadata["world"]
        self.demos = demos
        self.workers = workers
        self.photos = PhotoFolders.of(config)
        self.fingerprint = demos.fingerprint
        self.cameras = _choose_cameras(config, env_info["default_cameras"], env_info["cameras"])
        self.hz = env_info["hz"]
        self.robot_task = RobotTask(robot=env_info["robot"], task=env_info["task"])
        self.episodes = []
        for demo in map(demos.read, range(len(demos))):
            self._add_episode(demo.proprioception, demo.actions, config.stride)

    def frames(self, numbers: range, size: tuple[int, int], random_views: int) -> FrameBatches:
        rig = CameraRig(self.cameras, size)
        jobs = [
            self.demos.render_job(n, rig, self.episodes[n].steps, random_views, self.photos)
            for n in numbers
        ]
        return (list(np.moveaxis(frames, 2, 0)) for frames in self.workers.run(jobs))


class RecordedDataset(PolicyDataset):
    """A LeRobot dataset, whose frames are decoded from its videos."""

    def __init__(self, path: Path, config: PolicyConfig) -> None:
        require_extras("eval")
        from invar.data.real import lerobot
        from invar.data.real.recording import format_problems, warn_of_problems

        if config.draws:
            raise InvarError("Recorded frames cannot be randomized. Leave --draws out.")
        problems: list[str] = []
        dataset = lerobot.LeRobotDataset(path, problems)
        columns = [config.proprioception, ACTION]
        numeric = [n for n, f in dataset.features.items() if "float" in str(f.get("dtype"))]
        for name in columns:
            if name not in numeric:
                raise InvarError(
                    f"{path} has no column of numbers named '{name}'. A policy needs '{ACTION}', "
                    f"and the one that --proprioception names. {suggest(name, numeric)}"
                )
        clips = {(clip.episode, clip.camera): clip for clip in dataset.clips()}
        cameras = sorted({camera for _, camera in clips})
        if not cameras and config.cameras is None:
            raise InvarError(
                f"{path} has no camera that can be read.{format_problems(problems)}"
                "\nRestore its videos, or "
                "train a blind policy with --cameras '[]'."
            )
        self.cameras = _choose_cameras(config, cameras, cameras)
        self.hz = dataset.fps
        self.episodes = []
        self.clips = []  # by episode, and then by camera
        digest = hashlib.sha256()
        for episode in dataset.tables:
            if not all((str(episode), camera) in clips for camera in self.cameras):
                continue
            rows = dataset.rows(episode, columns)
            if not all(np.isfinite(values).all() for values in rows.values()):
                problems.append(f"episode {episode} has a state or an action that is not a number")
                continue
            self._add_episode(rows[config.proprioception], rows[ACTION], config.stride)
            self.clips.append([clips[str(episode), camera] for camera in self.cameras])
            digest.update("".join(clip.digest() for clip in self.clips[-1]).encode())
            digest.update(np.hstack([rows[name] for name in columns]).tobytes())
        if len(self.episodes) < 2:
            raise InvarError(
                f"{path} has {len(self.episodes)} complete episodes.{format_problems(problems)}"
                "\nGive a "
                "dataset with two or more, since one is held out."
            )
        warn_of_problems(path, problems)
        self.fingerprint = digest.hexdigest()[:16]
        if self.cameras:
            height, width, _ = next(self.clips[0][0].read([0])).shape
            self.aspect = width / height

    def frames(self, numbers: range, size: tuple[int, int], random_views: int) -> FrameBatches:
        for number in numbers:
            steps = self.episodes[number].steps.tolist()
            readers = [clip.read(steps) for clip in self.clips[number]]
            for start in range(0, len(steps), FRAMES_PER_BATCH):
                batch = steps[start : start + FRAMES_PER_BATCH]
                yield [np.stack([next(reader) for _ in batch])[:, None] for reader in readers]


def _choose_cameras(config: PolicyConfig, default: list[str], known: list[str]) -> tuple[str, ...]:
    for name in config.cameras or ():
        if name not in known:
            raise InvarError(f"The data has no camera '{name}'. {suggest(name, known)}")
    return tuple(default) if config.cameras is None else config.cameras
