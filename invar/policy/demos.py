"""Recording and reading a folder of demonstrations."""

import hashlib
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load, save

from invar._utils.files import Format, atomic, sha256
from invar._utils.folders import OutputFolder
from invar._utils.progress import console, track
from invar.config import resume_settings
from invar.errors import InvarError
from invar.policy.config import DemosConfig
from invar.policy.episodes import (
    NO_PHOTOS,
    CameraRig,
    Demo,
    EpisodeSpec,
    PhotoFolders,
    SeedStream,
    episode_seed,
)
from invar.policy.external import env_label
from invar.policy.human import HumanDemos, read_human_demos
from invar.policy.jobs import DescribeEnv, RecordDemo, RenderDemo
from invar.policy.records import DemoEntry, DemosMetadata
from invar.sim.envs.spec import EnvSpec
from invar.sim.workers import WorkerPool

DEMOS = "demos.json"
FORMAT = Format[DemosMetadata](
    "demonstrations", 2, ("config", "world", "episodes", "attempts", "finished")
)
STATE_PREFIX = "state/"
ARRAYS = ("states", "proprioception", "actions", "placed")
ATTEMPTS_PER_WORKER = 4  # between two saves
OPENING_STEPS = 10
MIN_SUCCESS_RATE = 0.1
MIN_ATTEMPTS_TO_JUDGE = 40


@dataclass(frozen=True)
class Demos:
    """A folder of demonstrations. It stores states and no pixels, so any appearance can be used."""

    folder: Path
    metadata: DemosMetadata
    env: EnvSpec | None = None

    @classmethod
    def open(cls, folder: Path) -> Self:
        metadata = FORMAT.read(folder / DEMOS)
        if not metadata["finished"]:
            raise InvarError(f"{folder} is unfinished. Run its `invar policy demos` command again.")
        return cls(folder, metadata)

    def in_env(self, env: EnvSpec | None) -> Self:
        """These demonstrations, ready to render. The user must name their own environment again."""
        world = self.metadata["world"]
        if world["robot"] and env:
            raise InvarError(f"{self.folder} shows the built-in '{world['task']}'. Drop --env.")
        if not world["robot"] and not (env and env_label(env) == world["task"]):
            raise InvarError(
                f"{self.folder} was recorded in {world['task']}. Name that environment with --env."
            )
        return replace(self, env=env)

    def __len__(self) -> int:
        return len(self.metadata["episodes"])

    @property
    def fingerprint(self) -> str:
        listing = "".join(episode["sha256"] for episode in self.metadata["episodes"])
        return hashlib.sha256(listing.encode()).hexdigest()[:16]

    def spec(self, number: int) -> EpisodeSpec:
        seed = self.metadata["episodes"][number]["seed"]
        return EpisodeSpec.of(self.metadata["world"], seed, self.env)

    def read(self, number: int) -> Demo:
        path = _episode_file(self.folder, number)
        if not _is_intact(path, self.metadata["episodes"][number]):
            raise InvarError(
                f"{path} is missing or damaged. Run its `invar policy demos` command again."
            )
        arrays = load(path.read_bytes())
        states, proprioception, actions, placed = (arrays.pop(name) for name in ARRAYS)
        rest = {name.removeprefix(STATE_PREFIX): values for name, values in arrays.items()}
        return Demo(states, proprioception, actions, placed, rest)

    def render_job(
        self,
        number: int,
        rig: CameraRig,
        steps: np.ndarray | None = None,
        random_views: int = 0,
        photos: PhotoFolders = NO_PHOTOS,
    ) -> RenderDemo:
        """The job that renders these steps of an episode, or by default all of them."""
        demo = self.read(number)
        arrays = {"qpos": demo.states} | (demo.rest_of_state or {})
        states = {name: x if steps is None else x[steps] for name, x in arrays.items()}
        return RenderDemo(self.spec(number), demo.placed, states, rig, random_views, photos)


def record_demos(config: DemosConfig, out: Path, workers: WorkerPool) -> Demos:
    """Record demonstrations into `out`, or resume or repair a recording."""
    env = EnvSpec(config.env) if config.env else None
    if env and (config.robot or config.human):
        raise InvarError("--env has its own robot and expert. Leave out --robot and --human.")
    (env_info,) = workers.run([DescribeEnv(config.robot, config.task, env)])
    inputs: dict[str, Any] = resume_settings(config)
    inputs |= {"robot": env_info["robot"], "task": env_info["task"]}
    inputs |= {"env": env.fingerprint()} if env else {}
    total = config.episodes
    if human := read_human_demos(config):
        inputs = {"task": config.task, "human": human.fingerprint}
        total = len(human.demos)
    output = OutputFolder(out, DEMOS, FORMAT, "folder of demonstrations")
    empty = DemosMetadata(config=inputs, world=env_info, episodes=[], attempts=0, finished=False)
    with output.claim(empty, itemgetter("config")) as metadata:
        entries = metadata["episodes"]
        _repair(Demos(out, metadata, env), human, config.noise, workers)
        if 0 < len(entries) < total and not (human or env):
            _check_same_expert(Demos(out, metadata), config.noise, workers)
        with track("Recording", total, len(entries)) as advance:
            while len(entries) < total:
                count = min(total - len(entries), ATTEMPTS_PER_WORKER * workers.count)
                attempts = range(metadata["attempts"], metadata["attempts"] + count)
                seeds = [episode_seed(SeedStream.DEMONSTRATION, config.seed, n) for n in attempts]
                specs = [EpisodeSpec.of(env_info, seed, env) for seed in seeds]
                jobs = [RecordDemo(spec, config.noise) for spec in specs]
                demos = [human.demos[n] for n in attempts] if human else workers.run(jobs)
                for seed, demo in zip(seeds, demos, strict=True):
                    if demo:
                        entries.append(_write_episode(_episode_file(out, len(entries)), demo, seed))
                        advance()
                metadata["attempts"] = attempts.stop
                metadata["finished"] = len(entries) == total
                output.write(metadata)
                _check_success_rate(len(entries), attempts.stop)
    return Demos.open(out).in_env(env)


def _repair(demos: Demos, human: HumanDemos | None, noise: float, workers: WorkerPool) -> None:
    """Record each damaged episode again from its seed, which must give the same file."""
    for number, entry in enumerate(demos.metadata["episodes"]):
        path = _episode_file(demos.folder, number)
        if _is_intact(path, entry):
            continue
        console.print(f"{path} is missing or damaged, and is recorded again.")
        job = RecordDemo(demos.spec(number), noise)
        demo = human.demos[number] if human else workers.run([job])[0]
        if not demo or _write_episode(path, demo, entry["seed"]) != entry:
            raise InvarError(
                f"{path} comes out differently here. Restore it, or record a new folder."
            )


def _check_same_expert(demos: Demos, noise: float, workers: WorkerPool) -> None:
    """Refuse to finish a recording that another version of the expert began."""
    # Only the opening is compared, since contacts magnify another processor's rounding.
    stored = demos.read(0).actions[:OPENING_STEPS]
    (again,) = workers.run([RecordDemo(demos.spec(0), noise, stop_after=len(stored))])
    opening = again.actions if again else stored[:0]
    if len(opening) < len(stored) or not np.allclose(opening, stored, atol=1e-3):
        raise InvarError(
            f"The expert now moves differently from the one that began {demos.folder}, and a "
            "policy would have to imitate both. Give a new --out."
        )


def _is_intact(path: Path, entry: DemoEntry) -> bool:
    return path.is_file() and sha256(path) == entry["sha256"]


def _episode_file(folder: Path, number: int) -> Path:
    return folder / "episodes" / f"{number:06d}.safetensors"


def _write_episode(path: Path, demo: Demo, seed: int) -> DemoEntry:
    arrays = {name: getattr(demo, name) for name in ARRAYS}
    arrays |= {STATE_PREFIX + name: values for name, values in (demo.rest_of_state or {}).items()}
    with atomic(path) as partial:
        partial.write_bytes(save({name: np.ascontiguousarray(x) for name, x in arrays.items()}))
    return DemoEntry(seed=seed, steps=len(demo.actions), sha256=sha256(path))


def _check_success_rate(successes: int, attempts: int) -> None:
    if attempts >= MIN_ATTEMPTS_TO_JUDGE and successes < MIN_SUCCESS_RATE * attempts:
        raise InvarError(
            f"The expert succeeded in only {successes} of {attempts} episodes. Lower --noise, and "
            "give a new --out."
        )
