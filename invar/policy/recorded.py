"""A user's demonstrations as a policy's dataset. Frames are rendered again, or else decoded."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from invar._utils.progress import console
from invar.data.real.demonstrations import (
    PROPRIOCEPTION,
    Demonstrations,
    last_part,
    open_demonstrations,
)
from invar.data.real.recording import format_problems, warn_of_problems
from invar.errors import InvarError, suggest
from invar.policy.config import PolicyConfig
from invar.policy.data import FrameBatches, PolicyDataset, choose_cameras
from invar.policy.episodes import CameraRig, EpisodeSpec, PhotoFolders, ReplaySource
from invar.policy.external import env_label, recorded_env
from invar.policy.jobs import DescribeExternal, ExternalInfo
from invar.policy.records import FrameSize
from invar.policy.replay_jobs import DescribeReplay, ReadProprioception, RenderReplay, ReplayInfo
from invar.sim.envs.spec import EnvSpec
from invar.sim.workers import WorkerPool

BATCH_BYTES = 30_000_000  # of decoded or rendered frames
MAX_BATCH_STEPS = 32  # of decoded frames
MAX_ASPECT_CHANGE = 0.02
RATE_TOLERANCE = 0.01


class RecordedDataset(PolicyDataset):
    """Demonstrations in robomimic's, ACT's or LeRobot's format."""

    def __init__(self, path: Path, config: PolicyConfig, workers: WorkerPool) -> None:
        self.demos = demos = open_demonstrations(path)
        self.workers = workers
        self.photos = PhotoFolders.of(config)
        action = demos.find_column(config.action or demos.ACTION, "--action")
        env, env_info = self._open_env(config)
        self.source = ReplaySource.of(demos, config.env, config.mjcf, config.state_columns or ())
        replay = self._open_replay(config)
        self.is_rendered = bool(replay) and config.frames != "stored"
        self.cameras = self._choose_cameras(config, replay)
        self.hz = _rate(demos, config, env_info)
        columns, keys = _choose_proprioception(demos, config, env_info, bool(replay))
        self.proprioception = keys or tuple(columns)
        if env and env_info:
            self.simulator = self._simulator(env, env_info, action, columns)

        self.episodes = []
        self.numbers: list[int] = []  # each episode's number in `demos`
        clip_hashes = self._read_episodes(
            action, columns, replay.state_columns if replay else [], config.stride
        )
        if keys:
            assert env
            jobs = [ReadProprioception(self.source, env, n, keys) for n in self.numbers]
            self.episodes = [
                episode._replace(proprioception=values)
                for episode, values in zip(self.episodes, workers.run(jobs), strict=True)
            ]
        self.aspects = list(map(self._aspect, self.cameras))
        content = [demos.fingerprint, self.numbers, clip_hashes]
        content += [replay.fingerprint] if replay and self.is_rendered else []
        self.fingerprint = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
        self.identity = {"hz": self.hz, "env": env.fingerprint() if env else None}
        frames = "rendered again from the states" if self.is_rendered else "as they are stored"
        seen = f"Cameras: {', '.join(self.cameras)}, {frames}" if self.cameras else "No cameras"
        console.print(
            f"{path}: {len(self.episodes)} {demos.KIND} episodes at {self.hz:g} Hz. Actions: "
            f"{action}. Proprioception: {', '.join(self.proprioception)}"
            f"{', read from the environment' if keys else ''}. {seen}."
        )

    def _open_env(self, config: PolicyConfig) -> tuple[EnvSpec | None, ExternalInfo | None]:
        """The user's environment, or else the file's own if it opens here."""
        env = EnvSpec(config.env) if config.env else recorded_env(self.demos)
        try:
            return env, self.workers.run([DescribeExternal(env)])[0] if env else None
        except InvarError as error:
            if config.env:
                raise
            console.print(f"No checkpoint will be rolled out. {error}")
            return None, None

    def _open_replay(self, config: PolicyConfig) -> ReplayInfo | None:
        """What rendering the states again offers, or None where the stored frames must do."""
        if config.frames == "stored" and not config.draws:
            return None
        is_needed = config.draws or config.frames or config.mjcf or config.state_columns
        if config.frames != "stored" and self.source.has_model:
            try:
                return self.workers.run([DescribeReplay(self.source)])[0]
            except InvarError as error:
                if is_needed or not (self.demos.cameras or config.cameras == ()):
                    raise
                console.print(f"The stored frames are used. {error}")
        elif is_needed:
            raise InvarError(
                "Recorded frames cannot be randomized or rendered again. Give demonstrations that "
                "hold simulator states, with their --env or --mjcf, or leave out --draws, --frames "
                "and --state-columns."
            )
        return None

    def _choose_cameras(self, config: PolicyConfig, replay: ReplayInfo | None) -> tuple[str, ...]:
        stored = self.demos.cameras
        if replay and self.is_rendered:
            return choose_cameras(config, replay.default_cameras, replay.cameras)
        if not stored and config.cameras is None:
            raise InvarError(
                f"{self.demos.path} has no camera that can be read."
                f"{format_problems(self.demos.problems)}\nRestore its frames, name the --env or "
                "--mjcf in which to render its states, or train a blind policy with --camera '[]'."
            )
        return choose_cameras(config, stored, stored)

    def _simulator(
        self, env: EnvSpec, env_info: ExternalInfo, action: str, columns: list[str]
    ) -> EpisodeSpec:
        """Check that the environment takes these actions and gives these observations."""
        name = env_label(env)
        widths = self.demos.columns
        if widths[action] != env_info.action_size:
            raise InvarError(
                f"'{action}' has {widths[action]} numbers a step, and {name} takes "
                f"{env_info.action_size}. Check --env, or name another column with --action."
            )
        keys = env_info.proprioception_keys(self.proprioception)
        if columns and sum(map(widths.__getitem__, columns)) != env_info.size_of(keys):
            raise InvarError(
                f"The data's {', '.join(columns)} and {name}'s {', '.join(keys)} differ in size. "
                "Check --env, or name other columns with --proprioception."
            )
        for camera in self.cameras:
            if camera not in env_info.cameras:
                hint = suggest(camera, env_info.cameras)
                raise InvarError(f"{name} has no camera '{camera}'. {hint}")
        return EpisodeSpec("", name, 0, env, keys)

    def _read_episodes(
        self, action: str, columns: list[str], states: list[str], stride: int
    ) -> list[str]:
        """Add each episode that is whole, and return the hashes of the clips that it will use."""
        demos = self.demos
        decoded = () if self.is_rendered else self.cameras
        hashes = []
        for number, name in enumerate(demos.names):
            clips = demos.clips(number) if decoded else {}
            if not set(decoded) <= set(clips):
                continue
            try:
                rows = demos.read(number, [*columns, *states, action])
            except InvarError as error:
                demos.problems.append(str(error))
                continue
            lengths = {column: len(values) for column, values in rows.items()}
            lengths |= {camera: clips[camera].count for camera in decoded}
            # Recorders often store one more observation than actions, or one frame fewer.
            steps = min(lengths.values())
            if not steps or max(lengths.values()) > steps + 1:
                demos.problems.append(f"episode {name} has columns of unequal lengths: {lengths}")
            elif not all(np.isfinite(values).all() for values in rows.values()):
                demos.problems.append(f"episode {name} has a state or action that is not a number")
            else:
                parts = [np.empty((steps, 0)), *(rows[column][:steps] for column in columns)]
                self._add_episode(np.hstack(parts), rows[action][:steps], stride)
                self.numbers.append(number)
                hashes += [clips[camera].digest() for camera in decoded]
        if len(self.episodes) < 2:
            raise InvarError(
                f"{demos.path} has {len(self.episodes)} complete episodes."
                f"{format_problems(demos.problems)}\nGive a dataset with two or more, since one is "
                "held out."
            )
        warn_of_problems(demos.path, demos.problems)
        return hashes

    def _aspect(self, camera: str) -> float:
        """The proportions of the camera's stored frames. One that has none is square."""
        clip = self.demos.clips(self.numbers[0]).get(camera)
        height, width, _ = next(clip.read([0])).shape if clip else (1, 1, 3)
        return width / height

    def frames(self, numbers: range, sizes: Sequence[FrameSize], random_views: int) -> FrameBatches:
        if self.is_rendered:
            return self._render(numbers, CameraRig(self.cameras, tuple(sizes)), random_views)
        return (batch for number in numbers for batch in self._decode(number))

    def _render(self, numbers: range, rig: CameraRig, random_views: int) -> FrameBatches:
        step_bytes = 3 * max(1, random_views) * sum(map(math.prod, rig.sizes))
        count = max(1, BATCH_BYTES // step_bytes)
        job = RenderReplay(self.source, 0, np.empty(0), rig, random_views, self.photos)
        jobs = [
            replace(job, number=self.numbers[n], steps=self.episodes[n].steps[start:][:count])
            for n in numbers
            for start in range(0, len(self.episodes[n].steps), count)
        ]
        at_once = 2 * self.workers.count
        for start in range(0, len(jobs), at_once):
            yield from self.workers.run(jobs[start : start + at_once])

    def _decode(self, index: int) -> FrameBatches:
        clips = self.demos.clips(self.numbers[index])
        steps = self.episodes[index].steps.tolist()
        frames = zip(*(clips[camera].read(steps) for camera in self.cameras), strict=True)
        for first in frames:
            count = min(MAX_BATCH_STEPS, BATCH_BYTES // sum(frame.nbytes for frame in first))
            by_camera = list(zip(first, *islice(frames, max(0, count - 1)), strict=True))
            for camera, aspect, batch in zip(self.cameras, self.aspects, by_camera, strict=True):
                height, width, _ = batch[0].shape
                is_uniform = len({frame.shape for frame in batch}) == 1
                if not is_uniform or abs(width / height / aspect - 1) > MAX_ASPECT_CHANGE:
                    raise InvarError(
                        f"In {self.demos.path}, the frames of '{camera}' change their proportions "
                        f"in episode {clips[camera].episode}. Keep the episodes of one camera."
                    )
            yield [np.stack(batch)[:, None] for batch in by_camera]


def _rate(demos: Demonstrations, config: PolicyConfig, env_info: ExternalInfo | None) -> float:
    stated = config.hz or demos.hz
    if stated and env_info and not math.isclose(stated, env_info.hz, rel_tol=RATE_TOLERANCE):
        raise InvarError(
            f"{demos.path} is at {stated:g} Hz, and the environment steps at {env_info.hz:g} Hz. "
            f"Check --env, or give --hz {env_info.hz:g} if each row is one of its steps."
        )
    if rate := stated or (env_info and env_info.hz) or demos.USUAL_HZ:
        return rate
    raise InvarError(f"{demos.path} does not say its control rate. Give it with --hz, or --env.")


def _choose_proprioception(
    demos: Demonstrations, config: PolicyConfig, env_info: ExternalInfo | None, has_states: bool
) -> tuple[list[str], tuple[str, ...]]:
    """The columns to read, or else the keys to observe in the environment at each stored state.

    A rollout must give the policy what it was trained on. So where there is an environment, columns
    are used if it has vectors of the same names, and are otherwise computed by it.
    """
    is_default = config.proprioception == PROPRIOCEPTION
    names = [name.strip() for name in config.proprioception.split(",")]
    stored = {last_part(column) for column in demos.columns} | set(demos.columns)
    if not is_default:
        if env_info and has_states and set(names) <= set(env_info.sizes) - stored:
            return [], tuple(names)
        return [demos.find_column(name, "--proprioception") for name in names], ()
    columns = demos.default_proprioception()
    if env_info and has_states:
        sizes = [(demos.columns[name], env_info.sizes.get(last_part(name))) for name in columns]
        if not columns or any(ours != theirs for ours, theirs in sizes):
            return [], env_info.proprioception
    if not columns:
        raise InvarError(
            f"{demos.path} does not show which columns hold the robot's own state. Name them with "
            f"--proprioception. {suggest('state', demos.columns)}"
        )
    return columns, ()
