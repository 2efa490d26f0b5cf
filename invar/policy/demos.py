"""Recording and reading a folder of demonstrations."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from invar._utils.files import Format, atomic, sha256
from invar._utils.folders import OutputFolder
from invar._utils.progress import track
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
from invar.policy.human import read_human_demos
from invar.policy.jobs import DescribeEnv, RecordDemo, RenderDemo
from invar.policy.records import DemoEntry, DemosMetadata
from invar.sim.workers import WorkerPool

DEMOS = "demos.json"
FORMAT = Format[DemosMetadata](
    "demonstrations", 1, ("config", "world", "episodes", "attempts", "finished")
)
ATTEMPTS_PER_WORKER = 4  # between two saves
MIN_SUCCESS_RATE = 0.1
MIN_ATTEMPTS_TO_JUDGE = 40


@dataclass(frozen=True)
class Demos:
    """A folder of demonstrations. It stores states and no pixels, so any appearance can be used."""

    folder: Path
    metadata: DemosMetadata

    @classmethod
    def open(cls, folder: Path) -> Self:
        metadata = FORMAT.read(folder / DEMOS)
        if not metadata["finished"]:
            raise InvarError(f"{folder} is unfinished. Run its `invar policy demos` command again.")
        return cls(folder, metadata)

    def __len__(self) -> int:
        return len(self.metadata["episodes"])

    @property
    def fingerprint(self) -> str:
        listing = "".join(episode["sha256"] for episode in self.metadata["episodes"])
        return hashlib.sha256(listing.encode()).hexdigest()[:16]

    def spec(self, number: int) -> EpisodeSpec:
        return EpisodeSpec.of(self.metadata["world"], self.metadata["episodes"][number]["seed"])

    def read(self, number: int) -> Demo:
        path = _episode_file(self.folder, number)
        with suppress(FileNotFoundError, SafetensorError):
            if sha256(path) == self.metadata["episodes"][number]["sha256"]:
                arrays = load(path.read_bytes())
                return Demo(*(arrays[name] for name in Demo._fields))
        raise InvarError(f"{path} is missing or damaged. Restore it, or record a new folder.")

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
        states = demo.states if steps is None else demo.states[steps]
        return RenderDemo(self.spec(number), demo.placed, states, rig, random_views, photos)


def record_demos(config: DemosConfig, out: Path, workers: WorkerPool) -> Demos:
    """Record demonstrations into `out`, or resume a recording that was stopped."""
    (env_info,) = workers.run([DescribeEnv(config.robot, config.task)])
    inputs = resume_settings(replace(config, robot=env_info["robot"]))
    total = config.episodes
    if human := read_human_demos(config):
        inputs = {"task": config.task, "human": human.fingerprint}
        total = len(human.demos)
    output = OutputFolder(out, DEMOS, FORMAT, "folder of demonstrations")
    empty = DemosMetadata(config=inputs, world=env_info, episodes=[], attempts=0, finished=False)
    with output.claim(empty, itemgetter("config")) as metadata:
        entries = metadata["episodes"]
        with track("Recording", total, len(entries)) as advance:
            while len(entries) < total:
                count = min(total - len(entries), ATTEMPTS_PER_WORKER * workers.count)
                attempts = range(metadata["attempts"], metadata["attempts"] + count)
                seeds = [episode_seed(SeedStream.DEMONSTRATION, config.seed, n) for n in attempts]
                jobs = [RecordDemo(EpisodeSpec.of(env_info, seed), config.noise) for seed in seeds]
                demos = [human.demos[n] for n in attempts] if human else workers.run(jobs)
                for seed, demo in zip(seeds, demos, strict=True):
                    if demo:
                        entries.append(_write_episode(_episode_file(out, len(entries)), demo, seed))
                        advance()
                metadata["attempts"] = attempts.stop
                metadata["finished"] = len(entries) == total
                output.write(metadata)
                _check_success_rate(len(entries), attempts.stop)
    return Demos.open(out)


def _episode_file(folder: Path, number: int) -> Path:
    return folder / "episodes" / f"{number:06d}.safetensors"


def _write_episode(path: Path, demo: Demo, seed: int) -> DemoEntry:
    arrays = {name: np.ascontiguousarray(array) for name, array in demo._asdict().items()}
    with atomic(path) as partial:
        partial.write_bytes(save(arrays))
    return DemoEntry(seed=seed, steps=len(demo.actions), sha256=sha256(path))


def _check_success_rate(successes: int, attempts: int) -> None:
    if attempts >= MIN_ATTEMPTS_TO_JUDGE and successes < MIN_SUCCESS_RATE * attempts:
        raise InvarError(
            f"The expert succeeded in only {successes} of {attempts} episodes. Lower --noise, and "
            "give a new --out."
        )
