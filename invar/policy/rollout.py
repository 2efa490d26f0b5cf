"""Closed-loop evaluation. Workers simulate and render, and the policy runs on a batch of them."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from invar._utils.files import Format
from invar._utils.folders import OutputFolder
from invar._utils.progress import track
from invar._utils.results import RESULT
from invar.config import resume_settings
from invar.encoder.loading import choose_device
from invar.errors import InvarError, suggest
from invar.metrics import intervals
from invar.policy.config import UNSEEN_OBJECTS, RolloutConfig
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
from invar.policy.external import env_label, require_env
from invar.policy.jobs import (
    DescribeExternal,
    ExecuteChunk,
    ExternalInfo,
    StartEpisode,
    WriteEpisodeVideo,
)
from invar.policy.policy import Policy, open_policy, read_metadata
from invar.policy.records import EpisodeScore, PolicyMetadata, RolloutResult, RolloutScores
from invar.sim.envs.conditions import CONDITIONS
from invar.sim.workers import WorkerPool

FORMAT = Format[RolloutResult]("rollout", 1, ("inputs", "episodes"))
SPLITS = ("train", "val", "test")
BATCH_SIZE = 25  # episodes. It is fixed, so that the number of workers changes no result.
HORIZON_FACTOR = 2  # A policy gets this many times the steps of the longest demonstration.
ENV_BYTES = 2**30  # of a worker with a user's environment and its renderer


def rollout(
    folder: Path,
    config: RolloutConfig,
    out: Path,
    workers: WorkerPool,
    encoder: str | None = None,
    data: Path | None = None,
) -> RolloutResult:
    """Evaluate the policy in `folder`, or resume or repair an evaluation.

    It plays in `config.env`, or the environment that the file `data` names, or its built-in task.
    """
    metadata = read_metadata(folder)
    start_spec = _environment(folder, metadata, config, data)
    factors = CONDITIONS[config.condition]
    shift = ShiftConfig(factors, config.split, PhotoFolders.of(config) if factors else NO_PHOTOS)
    inputs = resume_settings(config) | shift.photos.hashes()
    inputs["policy"] = metadata["chosen"]["weights"]
    cameras = tuple(metadata["cameras"]) or ("fixed",)
    if start_spec.env:
        inputs["env"] = start_spec.env.fingerprint()
        (env_info,) = workers.run([DescribeExternal(start_spec.env)])
        keys = env_info.proprioception_keys(metadata.get("proprioception", ()))
        start_spec = replace(start_spec, proprioception=keys)
        _check_fit(metadata, start_spec, env_info)
        cameras = tuple(metadata["cameras"] or env_info.default_cameras[:1])
    specs = _episode_specs(start_spec, config)
    empty = RolloutResult(
        inputs=inputs, robot=start_spec.robot, task=start_spec.task, episodes=[], unfinished=True
    )
    policy = open_policy(folder, encoder, choose_device(config.device), config.precision)
    output = OutputFolder(out, RESULT, FORMAT, "rollout")
    with output.claim(empty) as result, track("Rolling out", len(specs)) as advance:
        scores = result["episodes"]
        for start in range(0, len(specs), BATCH_SIZE):
            batch = specs[start : start + BATCH_SIZE]
            filmed = range(start, min(start + len(batch), config.videos))
            if len(scores) < start + len(batch) or not has_videos(out, filmed):
                episodes = run_episodes(policy, batch, shift, workers)
                workers.run(
                    WriteEpisodeVideo(specs[n], cameras, shift, episode, video_file(out, n))
                    for n, episode in zip(filmed, episodes, strict=False)
                )
                scores[start : start + len(batch)] = map(score_episode, episodes)
                result.update(mean_scores(scores))
                result["unfinished"] = len(scores) < len(specs)
                output.write(result)
            advance(len(batch), f"{result['success']:.0%} succeeded")
    return FORMAT.read(out / RESULT)


def run_episodes(
    policy: Policy, specs: Sequence[EpisodeSpec], shift: ShiftConfig, workers: WorkerPool
) -> list[EpisodeResult]:
    """Run the policy in closed loop from each initial state, several episodes at a time.

    Built-in episodes are light, and run a batch at a time. A user's environment is heavy, so each
    worker keeps a single one, and the policy acts on one episode at a time. Either way, the number
    of workers changes no result.
    """
    is_external = specs[0].env is not None
    slots = range(_affordable_envs(workers) if is_external else BATCH_SIZE)
    rig = CameraRig(policy.cameras, policy.frame_sizes)
    waiting = deque(enumerate(specs))
    numbers: dict[int, int] = {}  # the episode that each slot is running
    observations: dict[int, PolicyObservation] = {}
    results: dict[int, EpisodeResult] = {}
    while waiting or observations:
        jobs: dict[int, Callable[[], PolicyObservation | EpisodeResult]] = {}
        for group in [[slot] for slot in observations] if is_external else [list(observations)]:
            chunks = _act(policy, [observations[slot] for slot in group]) if group else []
            jobs |= {slot: ExecuteChunk(slot, x) for slot, x in zip(group, chunks, strict=True)}
        for slot in slots if is_external or not observations else ():
            if waiting and slot not in jobs:
                numbers[slot], spec = waiting.popleft()
                jobs[slot] = StartEpisode(slot, spec, rig, shift)
        replies = workers.run_on(jobs).items()
        results |= {numbers[slot]: r for slot, r in replies if isinstance(r, EpisodeResult)}
        observations = {slot: r for slot, r in replies if isinstance(r, PolicyObservation)}
    return [results[number] for number in range(len(specs))]


def _act(policy: Policy, observations: list[PolicyObservation]) -> list[np.ndarray]:
    frames = map(np.stack, zip(*(observation.frames for observation in observations), strict=True))
    proprioception = np.stack([observation.proprioception for observation in observations])
    return list(policy(dict(zip(policy.cameras, frames, strict=True)), proprioception))


def _affordable_envs(workers: WorkerPool) -> int:
    """How many workers may each open a user's environment."""
    return min(workers.count, max(1, psutil.virtual_memory().available // ENV_BYTES))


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


def bootstrap_episodes(values: Sequence[float] | np.ndarray) -> intervals.Bootstrap:
    """The mean of one value for each episode, resampled over the episodes."""
    return intervals.bootstrap_mean(values, list(map(str, range(len(values)))))


def video_file(folder: Path, episode: int) -> Path:
    return folder / "videos" / f"episode-{episode:03d}.mp4"


def has_videos(folder: Path, episodes: Iterable[int]) -> bool:
    """Whether each of these episodes' videos is there, and whole."""
    from invar.data.real import video

    with suppress(video.UnreadableFileError):
        return all(video.index_video(video_file(folder, number)).count for number in episodes)
    return False


def _environment(
    folder: Path, metadata: PolicyMetadata, config: RolloutConfig, data: Path | None
) -> EpisodeSpec:
    """An episode of the environment in which the policy is to play."""
    world = metadata["world"]
    if world and world["robot"]:
        if config.env:
            raise InvarError(f"{folder} was trained on the built-in '{world['task']}'. Drop --env.")
        return replace(EpisodeSpec.of(world, 0), max_steps=config.max_steps)
    if not (config.env or data):
        origin = f"in {world['task']}" if world else "on a recorded dataset, which has no simulator"
        raise InvarError(
            f"{folder} was trained {origin}. Name the environment with --env, or give --data the "
            "robomimic file. On a real robot, load the policy with invar.load_policy."
        )
    env = require_env(config.env, data)
    longest = metadata.get("longest_episode")
    max_steps = config.max_steps or (HORIZON_FACTOR * longest if longest else None)
    return EpisodeSpec("", env_label(env), 0, env, max_steps=max_steps)


def _check_fit(metadata: PolicyMetadata, spec: EpisodeSpec, env_info: ExternalInfo) -> None:
    """Refuse an environment whose actions, rate or cameras are not the policy's."""
    head = metadata["head"]
    name = spec.task
    pairs = {
        "numbers in an action": (head["action"], env_info.action_size),
        "numbers of proprioception": (
            head["proprioception"],
            env_info.size_of(spec.proprioception),
        ),
        "steps a second": (metadata["hz"], env_info.hz),
    }
    for quantity, (trained, offered) in pairs.items():
        if not math.isclose(trained, offered, rel_tol=0.01):
            raise InvarError(
                f"The policy has {trained:g} {quantity}, and {name} has {offered:g}. Check --env, "
                "or train the policy with it."
            )
    for camera in metadata["cameras"]:
        if camera not in env_info.cameras:
            raise InvarError(
                f"{name} has no camera '{camera}'. {suggest(camera, env_info.cameras)}"
            )


def _episode_specs(spec: EpisodeSpec, config: RolloutConfig) -> list[EpisodeSpec]:
    if config.condition == "objects":
        if spec.task not in UNSEEN_OBJECTS:
            raise InvarError(
                f"'{spec.task}' has no unseen objects. The condition 'objects' is for: "
                f"{', '.join(UNSEEN_OBJECTS)}."
            )
        spec = replace(spec, task=UNSEEN_OBJECTS[spec.task])
    stream = (SeedStream.ROLLOUT, SPLITS.index(config.split), config.seed)
    return [replace(spec, seed=episode_seed(*stream, n)) for n in range(config.episodes)]
