"""Closed-loop evaluation. Workers simulate and render, and the policy runs on a batch of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from invar._utils.files import Format
from invar._utils.folders import OutputFolder
from invar._utils.progress import track
from invar._utils.results import RESULT
from invar.config import resume_settings
from invar.encoder.loading import choose_device
from invar.errors import InvarError
from invar.metrics import intervals
from invar.policy.config import CONDITIONS, UNSEEN_OBJECTS, RolloutConfig
from invar.policy.episodes import (
    NO_PHOTOS,
    CameraRig,
    EpisodeResult,
    EpisodeSpec,
    PhotoFolders,
    PolicyObservation,
    SeedStream,
    ShiftConfig,
    episode_seed,
)
from invar.policy.jobs import ExecuteChunk, StartEpisode, WriteEpisodeVideo
from invar.policy.policy import Policy, open_policy, read_metadata
from invar.policy.records import EpisodeScore, RobotTask, RolloutResult, RolloutScores
from invar.sim.workers import WorkerPool

FORMAT = Format[RolloutResult]("rollout", 1, ("inputs", "episodes"))
SPLITS = ("train", "val", "test")
BATCH_SIZE = 25  # episodes. It is fixed, so that the number of workers changes no result.


def rollout(
    folder: Path, config: RolloutConfig, out: Path, workers: WorkerPool, encoder: str | None = None
) -> RolloutResult:
    """Evaluate the policy in `folder` on the task that it was trained on, or resume doing so."""
    metadata = read_metadata(folder)
    robot_task = metadata["world"]
    if not robot_task:
        raise InvarError(
            f"{folder} was trained on a recorded dataset, which has no simulator here. Load it "
            "with invar.load_policy, and run it on your robot."
        )
    specs = _episode_specs(robot_task, config)
    factors = CONDITIONS[config.condition]
    shift = ShiftConfig(factors, config.split, PhotoFolders.of(config) if factors else NO_PHOTOS)
    inputs = (
        resume_settings(config) | shift.photos.hashes() | {"policy": metadata["chosen"]["weights"]}
    )
    empty: RolloutResult = {"inputs": inputs, **robot_task, "episodes": [], "unfinished": True}
    output = OutputFolder(out, RESULT, FORMAT, "rollout")
    with output.claim(empty) as result:
        scores = result["episodes"]
        if len(scores) == len(specs):
            return result
        policy = open_policy(folder, encoder, choose_device(config.device), config.precision)
        cameras = policy.cameras or ("fixed",)
        with track("Rolling out", len(specs), len(scores)) as advance:
            for start in range(len(scores), len(specs), BATCH_SIZE):
                episodes = run_episodes(policy, specs[start : start + BATCH_SIZE], shift, workers)
                workers.run(
                    WriteEpisodeVideo(specs[n], cameras, shift, episode.states, video_file(out, n))
                    for n, episode in zip(range(start, config.videos), episodes, strict=False)
                )
                scores += map(score_episode, episodes)
                result.update(mean_scores(scores))
                result["unfinished"] = len(scores) < len(specs)
                output.write(result)
                advance(len(episodes), f"{result['success']:.0%} succeeded")
    return FORMAT.read(out / RESULT)


def run_episodes(
    policy: Policy, specs: Sequence[EpisodeSpec], shift: ShiftConfig, workers: WorkerPool
) -> list[EpisodeResult]:
    """Run the policy in closed loop from each initial state, a batch of episodes at a time."""
    results: dict[int, EpisodeResult] = {}
    rig = CameraRig(policy.cameras, policy.frame_size)
    for start in range(0, len(specs), BATCH_SIZE):
        batch = enumerate(specs[start : start + BATCH_SIZE], start)
        observations = workers.run_on({n: StartEpisode(n, spec, rig, shift) for n, spec in batch})
        while observations:
            frames, proprioception = map(np.stack, zip(*observations.values(), strict=True))
            by_camera = dict(zip(policy.cameras, frames.swapaxes(0, 1), strict=True))
            chunks = zip(observations, policy(by_camera, proprioception), strict=True)
            replies = workers.run_on({n: ExecuteChunk(n, actions) for n, actions in chunks})
            results |= {n: r for n, r in replies.items() if isinstance(r, EpisodeResult)}
            observations = {n: r for n, r in replies.items() if isinstance(r, PolicyObservation)}
    return [results[number] for number in range(len(specs))]


def score_episode(episode: EpisodeResult) -> EpisodeScore:
    score = EpisodeScore(success=bool(episode.success), steps=len(episode.states) - 1)
    if episode.coverage is not None:
        score["coverage"] = episode.coverage
    return score


def mean_scores(scores: list[EpisodeScore]) -> RolloutScores:
    """The success rate with its Wilson interval, and Push-T's coverage with a bootstrap one."""
    successes = sum(score["success"] for score in scores)
    means = RolloutScores(success=successes / len(scores))
    bounds: dict[str, tuple[float, float] | None] = {}
    if "coverage" in scores[0]:
        coverage = intervals.Estimate.of(
            bootstrap_episodes([score["coverage"] for score in scores])
        )
        means["coverage"] = coverage.value
        bounds["coverage"] = coverage.interval
    means["intervals"] = bounds | {"success": intervals.wilson_interval(successes, len(scores))}
    return means


def bootstrap_episodes(values: Sequence[float] | np.ndarray, seed: int = 0) -> intervals.Bootstrap:
    """The mean of one value for each episode, resampled over the episodes."""
    return intervals.bootstrap_mean(values, list(map(str, range(len(values)))), seed)


def video_file(folder: Path, episode: int) -> Path:
    return folder / "videos" / f"episode-{episode:03d}.mp4"


def _episode_specs(trained_on: RobotTask, config: RolloutConfig) -> list[EpisodeSpec]:
    task = trained_on["task"]
    if config.condition == "objects":
        if task not in UNSEEN_OBJECTS:
            raise InvarError(
                f"'{task}' has no unseen objects. The condition 'objects' is for: "
                f"{', '.join(UNSEEN_OBJECTS)}."
            )
        task = UNSEEN_OBJECTS[task]
    stream = (SeedStream.ROLLOUT, SPLITS.index(config.split), config.seed)
    seeds = [episode_seed(*stream, number) for number in range(config.episodes)]
    return [EpisodeSpec(trained_on["robot"], task, seed) for seed in seeds]
