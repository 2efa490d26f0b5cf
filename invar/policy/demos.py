"""A folder of demonstrations. It keeps states and no pixels, so any appearance can be drawn."""

import hashlib
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from invar._utils.files import Format, atomic, sha256
from invar._utils.folders import OutputFolder
from invar._utils.progress import track
from invar.config import essentials
from invar.errors import InvarError
from invar.policy.config import DemosConfig
from invar.policy.episodes import Demo, EpisodeSpec, SeedStream, layout_seed
from invar.policy.human import read_human
from invar.policy.workers import Workers

DEMOS = "demos.json"
FORMAT = Format("demonstrations", 1, ("config", "world", "episodes", "attempts", "finished"))
EACH_AT_ONCE = 4  # attempts that a worker makes between saves
HOPELESS_AFTER, HOPELESS_SHARE = 40, 0.1


@dataclass(frozen=True)
class Demos:
    folder: Path
    about: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> Self:
        about = FORMAT.read(folder / DEMOS)
        if not about["finished"]:
            raise InvarError(f"{folder} is unfinished. Run its `invar policy demos` command again.")
        return cls(folder, about)

    def __len__(self) -> int:
        return len(self.about["episodes"])

    @property
    def fingerprint(self) -> str:
        listing = "".join(episode["sha256"] for episode in self.about["episodes"])
        return hashlib.sha256(listing.encode()).hexdigest()[:16]

    def layout(self, number: int) -> EpisodeSpec:
        world = self.about["world"]
        return EpisodeSpec(world["robot"], world["task"], self.about["episodes"][number]["seed"])

    def read(self, number: int) -> tuple[Demo, np.ndarray]:
        """An episode, and where its objects were put."""
        path = _episode_file(self.folder, number)
        try:
            if sha256(path) == self.about["episodes"][number]["sha256"]:
                arrays = load(path.read_bytes())
                return Demo(*(arrays[name] for name in Demo._fields)), arrays["placed"]
        except (FileNotFoundError, SafetensorError):
            pass
        raise InvarError(f"{path} is missing or damaged. Restore it, or record a new folder.")


def record_demos(config: DemosConfig, out: Path, workers: Workers) -> Demos:
    world = workers.one("describe", config.robot, config.task)
    wanted = essentials(replace(config, robot=world["robot"]))
    if human := read_human(config):
        wanted = {"task": config.task, "human": human.fingerprint}
    output = OutputFolder(out, DEMOS, FORMAT, "folder of demonstrations")
    empty = {"config": wanted, "world": world, "episodes": [], "attempts": 0, "finished": False}
    with output.claim(empty, itemgetter("config")) as about:
        total = len(human.demos) if human else config.episodes

        def save_listing() -> None:
            about["finished"] = len(about["episodes"]) == total
            output.write(about)

        save_listing()
        with track("Recording", total, len(about["episodes"])) as advance:
            while not about["finished"]:
                first, count = about["attempts"], total - len(about["episodes"])
                numbers = range(first, first + min(count, EACH_AT_ONCE * workers.count))
                seeds = [layout_seed(SeedStream.DEMONSTRATION, config.seed, n) for n in numbers]
                calls = [(EpisodeSpec(world["robot"], config.task, s), config.noise) for s in seeds]
                made = human.take(numbers) if human else workers.each("record", calls)
                for seed, result in zip(seeds, made, strict=True):
                    if result:
                        entry = _write_episode(out, len(about["episodes"]), *result)
                        about["episodes"].append({"seed": seed, **entry})
                        advance()
                about["attempts"] = numbers.stop
                save_listing()
                _check_hope(len(about["episodes"]), numbers.stop)
    return Demos.open(out)


def _episode_file(folder: Path, number: int) -> Path:
    return folder / "episodes" / f"{number:06d}.safetensors"


def _write_episode(folder: Path, number: int, demo: Demo, placed: np.ndarray) -> dict[str, Any]:
    arrays = {name: np.ascontiguousarray(array) for name, array in demo._asdict().items()}
    with atomic(path := _episode_file(folder, number)) as partial:
        partial.write_bytes(save(arrays | {"placed": placed}))
    return {"steps": len(demo.actions), "sha256": sha256(path)}


def _check_hope(successes: int, attempts: int) -> None:
    if attempts >= HOPELESS_AFTER and successes < HOPELESS_SHARE * attempts:
        raise InvarError(
            f"The expert succeeded in {successes} of {attempts} episodes. Lower --noise, and give "
            "a new --out."
        )
