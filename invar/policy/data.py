"""What a policy is trained on: our demonstrations, or a LeRobot dataset."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from invar.errors import InvarError, require_extras, suggest
from invar.policy.config import PolicyConfig
from invar.policy.demos import DEMOS, Demos
from invar.policy.episodes import CameraRig, PhotoFolders
from invar.policy.workers import Workers

ACTION = "action"
FRAMES_AT_ONCE = 32


class EpisodeData(NamedTuple):
    """An episode's numbers."""

    proprioception: np.ndarray  # (T, P)
    actions: np.ndarray  # (T, A)
    steps: np.ndarray  # those that are trained on


class PolicyDataset(ABC):
    tracks: list[EpisodeData]
    cameras: tuple[str, ...]
    aspect: float = 1.0  # the frames' width over their height
    hz: float
    world: dict[str, str] | None = None  # its robot and task, if it can be simulated
    fingerprint: str

    @abstractmethod
    def frames(self, episodes: range, size: tuple[int, int], draws: int) -> Iterator[list[Any]]:
        """Those at the tracks' `steps`, in pieces: for each camera, (steps, views, H, W, 3)."""


def open_data(path: Path, config: PolicyConfig, workers: Workers) -> PolicyDataset:
    if (path / DEMOS).is_file():
        return SimulatedDataset(Demos.open(path), config, workers)
    if (path / "meta/info.json").is_file():
        return RecordedDataset(path, config)
    raise InvarError(
        f"{path} is no LeRobot dataset, and is not from `invar policy demos`. Check the path."
    )


def _track(
    number: int, proprioception: np.ndarray, actions: np.ndarray, stride: int
) -> EpisodeData:
    # The wait for success to be confirmed shows the same thing again and again.
    changes = np.flatnonzero(np.diff(actions, axis=0).any(axis=1))
    end = min(len(actions), (changes[-1] + 2 if len(changes) else 1) + stride)
    # Every episode is looked at in its first step, so that one is always trained on.
    return EpisodeData(
        proprioception, actions, np.union1d([0], np.arange(number % stride, end, stride))
    )


def _choose(wanted: tuple[str, ...] | None, usual: list[str], every: list[str]) -> tuple[str, ...]:
    for name in set(wanted or ()) - set(every):
        raise InvarError(f"The data has no camera '{name}'. {suggest(name, every)}")
    return tuple(usual) if wanted is None else wanted


class SimulatedDataset(PolicyDataset):
    def __init__(self, demos: Demos, config: PolicyConfig, workers: Workers) -> None:
        self.demos, self.workers, self.photos = demos, workers, PhotoFolders.of(config)
        world, self.fingerprint = demos.about["world"], demos.fingerprint
        self.cameras = _choose(config.cameras, world["default_cameras"], world["cameras"])
        self.hz, self.world = world["hz"], {name: world[name] for name in ("robot", "task")}
        self.tracks = [_track(n, *demos.read(n)[0][1:], config.stride) for n in range(len(demos))]

    def frames(self, episodes: range, size: tuple[int, int], draws: int) -> Iterator[list[Any]]:
        calls = []
        for number in episodes:
            (demo, placed), rig = self.demos.read(number), CameraRig(self.cameras, size)
            states = demo.states[self.tracks[number].steps]
            calls.append((self.demos.layout(number), placed, states, rig, draws, self.photos))
        return (list(np.moveaxis(frames, 2, 0)) for frames in self.workers.each("draw", calls))


class RecordedDataset(PolicyDataset):
    def __init__(self, path: Path, config: PolicyConfig) -> None:
        require_extras("eval")
        from invar.data.real import lerobot
        from invar.data.real.recording import listed, report

        if config.draws:
            raise InvarError("Recorded frames cannot be drawn again. Leave --draws out.")
        problems: list[str] = []
        dataset = lerobot.LeRobotDataset(path, problems)
        columns = [config.proprioception, ACTION]
        numeric = [n for n, f in dataset.features.items() if "float" in str(f.get("dtype"))]
        for name in (name for name in columns if name not in numeric):
            raise InvarError(
                f"{path} has no column of numbers named '{name}'. A policy needs '{ACTION}', and "
                f"the one that --proprioception names. {suggest(name, numeric)}"
            )
        clips = {(clip.episode, clip.camera): clip for clip in dataset.clips()}
        every = sorted({camera for _, camera in clips})
        if not every and config.cameras is None:
            raise InvarError(
                f"{path} has no camera that can be read.{listed(problems)}\nRestore its videos, or "
                "train a blind policy with --cameras '[]'."
            )
        self.cameras, self.hz = _choose(config.cameras, every, every), dataset.fps
        self.tracks, self.clips, digest = [], [], hashlib.sha256()
        for episode in dataset.tables:
            if not all((str(episode), camera) in clips for camera in self.cameras):
                continue
            rows = dataset.rows(episode, columns)
            if not all(np.isfinite(values).all() for values in rows.values()):
                problems.append(f"episode {episode} has a state or an action that is no number")
                continue
            numbers = [rows[name] for name in columns]
            self.tracks.append(_track(len(self.tracks), numbers[0], numbers[1], config.stride))
            self.clips.append([clips[str(episode), camera] for camera in self.cameras])
            digest.update("".join(clip.digest() for clip in self.clips[-1]).encode())
            digest.update(np.hstack(numbers).tobytes())
        if len(self.tracks) < 2:
            raise InvarError(
                f"{path} has {len(self.tracks)} whole episodes.{listed(problems)}\nGive one with "
                "two or more, since one is held out."
            )
        report(path, problems)
        self.fingerprint = digest.hexdigest()[:16]
        if self.cameras:
            height, width, _ = next(self.clips[0][0].read([0])).shape
            self.aspect = width / height

    def frames(self, episodes: range, size: tuple[int, int], draws: int) -> Iterator[list[Any]]:
        for number in episodes:
            steps = self.tracks[number].steps.tolist()
            readers = [clip.read(steps) for clip in self.clips[number]]
            for start in range(0, len(steps), FRAMES_AT_ONCE):
                piece = steps[start : start + FRAMES_AT_ONCE]
                yield [np.stack([next(reader) for _ in piece])[:, None] for reader in readers]
