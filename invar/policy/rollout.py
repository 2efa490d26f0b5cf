"""Closed-loop episodes. Workers simulate and render, and the policy sees them all in one batch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from invar._utils.files import Format
from invar._utils.folders import OutputFolder
from invar._utils.progress import track
from invar._utils.results import RESULT, Result
from invar.config import essentials
from invar.encoder.loading import choose_device
from invar.errors import InvarError
from invar.metrics import intervals
from invar.policy.config import CONDITIONS, UNSEEN_OBJECTS, RolloutConfig
from invar.policy.episodes import (
    SPLITS,
    CameraRig,
    EpisodeResult,
    EpisodeSpec,
    PhotoFolders,
    PolicyObservation,
    SeedStream,
    ShiftConfig,
    layout_seed,
)
from invar.policy.policy import Policy, open_policy, read_metadata
from invar.policy.workers import Workers

FORMAT = Format("rollout", 1, ("inputs", "episodes"))
BATCH = 25  # episodes at once. It is fixed, so that the number of workers changes no result.


def play(
    policy: Policy, layouts: Sequence[EpisodeSpec], look: ShiftConfig, workers: Workers
) -> list[EpisodeResult]:
    outcomes: dict[int, EpisodeResult] = {}
    rig = CameraRig(policy.cameras, tuple(policy._about["frame_size"]))
    for start in range(0, len(layouts), BATCH):
        batch = enumerate(layouts[start : start + BATCH], start)
        sights: dict[int, PolicyObservation] = workers.at(
            "begin", {n: (n, one, rig, look) for n, one in batch}
        )
        while sights:
            frames, poses = map(np.stack, zip(*sights.values(), strict=True))
            chunks = policy(dict(zip(policy.cameras, frames.swapaxes(0, 1), strict=True)), poses)
            news = workers.at("play", {n: (n, c) for n, c in zip(sights, chunks, strict=True)})
            outcomes |= {n: new for n, new in news.items() if isinstance(new, EpisodeResult)}
            sights = {n: new for n, new in news.items() if isinstance(new, PolicyObservation)}
    return [outcomes[number] for number in range(len(layouts))]


def as_row(outcome: EpisodeResult) -> dict[str, Any]:
    row = {"success": bool(outcome.success), "steps": len(outcome.states) - 1}
    return row if outcome.coverage is None else row | {"coverage": outcome.coverage}


def summarise(rows: list[dict[str, Any]]) -> Result:
    successes = sum(row["success"] for row in rows)
    figures: Result = {"intervals": {}}
    if "coverage" in rows[0]:
        coverage = intervals.mean(
            [row["coverage"] for row in rows], list(map(str, range(len(rows))))
        )
        figures = intervals.summarise({"coverage": coverage})
    figures["intervals"]["success"] = intervals.wilson(successes, len(rows))
    return {"success": successes / len(rows), **figures}


def video_file(folder: Path, episode: int) -> Path:
    return folder / "videos" / f"episode-{episode:03d}.mp4"


def rollout(
    folder: Path, config: RolloutConfig, out: Path, workers: Workers, encoder: str | None = None
) -> Result:
    """Score the policy in `folder` on the task that it was trained on."""
    about = read_metadata(folder)
    layouts = _layouts(folder, about["world"], config)
    factors = CONDITIONS[config.condition]
    look = ShiftConfig(
        factors, config.split, PhotoFolders.of(config) if factors else PhotoFolders()
    )
    inputs = essentials(config) | look.photos.identity() | {"policy": about["chosen"]["weights"]}
    result: Result = {"inputs": inputs, **about["world"], "episodes": []}
    output = OutputFolder(out, RESULT, FORMAT, "rollout")
    with output.claim(result | {"unfinished": True}) as result:
        if len(rows := result["episodes"]) == len(layouts):
            return result
        policy = open_policy(folder, encoder, choose_device(config.device), config.precision)
        with track("Playing", len(layouts), len(rows)) as advance:
            while (start := len(rows)) < len(layouts):
                outcomes = play(policy, layouts[start : start + BATCH], look, workers)
                filmed = zip(range(start, config.videos), outcomes, strict=False)
                names = policy.cameras or ("fixed",)
                films = [(layouts[n], names, look, o.states, video_file(out, n)) for n, o in filmed]
                workers.each("film", films)
                rows += map(as_row, outcomes)
                result |= summarise(rows) | {"unfinished": len(rows) < len(layouts)}
                output.write(result)
                advance(len(outcomes), f"{result['success']:.0%} succeeded")
    return FORMAT.read(out / RESULT)


def _layouts(
    folder: Path, world: dict[str, str] | None, config: RolloutConfig
) -> list[EpisodeSpec]:
    if not world:
        raise InvarError(
            f"{folder} was trained on a recorded dataset, which has no simulator here. Load it "
            "with invar.load_policy, and run it on your robot."
        )
    task = world["task"]
    if config.condition == "objects":
        if task not in UNSEEN_OBJECTS:
            raise InvarError(
                f"'{task}' has no unseen objects. The condition 'objects' is for: "
                f"{', '.join(UNSEEN_OBJECTS)}."
            )
        task = UNSEEN_OBJECTS[task]
    stream = SeedStream.ROLLOUT, SPLITS.index(config.split), config.seed
    return [
        EpisodeSpec(world["robot"], task, layout_seed(*stream, n)) for n in range(config.episodes)
    ]
