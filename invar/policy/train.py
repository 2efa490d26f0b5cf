"""`invar policy train`: run behavior cloning, and keep the best of five checkpoints."""

import json
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from invar._utils.files import atomic, remove, sha256, write_text
from invar._utils.folders import OutputFolder
from invar._utils.processes import reuse_freed_memory
from invar._utils.progress import console, track
from invar.config import resume_settings
from invar.encoder import bundled
from invar.encoder.loading import choose_device
from invar.errors import InvarError
from invar.metrics.learning import epochs_to_reach
from invar.policy import rollout
from invar.policy.behavior_cloning import BehaviorCloning
from invar.policy.config import PolicyConfig
from invar.policy.data import PolicyDataset, SimulatedDataset
from invar.policy.demos import DEMOS, Demos
from invar.policy.episodes import EpisodeSpec, PhotoFolders, SeedStream, ShiftConfig, episode_seed
from invar.policy.feature_cache import cached_features
from invar.policy.feature_extractor import FeatureExtractor
from invar.policy.head import PolicyHeadConfig
from invar.policy.policy import FORMAT, HEAD, POLICY, Policy, has_intact_head
from invar.policy.recorded import RecordedDataset
from invar.policy.records import (
    EncoderReference,
    EpochMetrics,
    FrameSize,
    PolicyMetadata,
    TrainingSummary,
)
from invar.sim.workers import WorkerPool

CHECKPOINTS = 5
METRICS = "metrics.jsonl"
RESUME = "resume.safetensors"
SAVE_EVERY_S = 30


def checkpoint_epochs(epochs: int) -> list[int]:
    """The epochs that are validated. They are closer at the start, where a policy gains most."""
    return [max(n, round(epochs * (n / CHECKPOINTS) ** 2)) for n in range(1, CHECKPOINTS + 1)]


def open_data(path: Path, config: PolicyConfig, workers: WorkerPool) -> PolicyDataset:
    if (path / DEMOS).is_file():
        return SimulatedDataset(Demos.open(path), config, workers)
    return RecordedDataset(path, config, workers)


def train_policy(
    config: PolicyConfig, source: Path, encoder: str | None, out: Path, workers: WorkerPool
) -> PolicyMetadata:
    """Train a policy on the data in `source`, or resume doing so. Returns its policy.json."""
    output = OutputFolder(out, POLICY, FORMAT, "policy")
    output.check_free()
    data = open_data(source, config, workers)
    device = choose_device(config.device)
    extractor = None
    if data.cameras:
        if not encoder:
            raise InvarError(
                "Name an --encoder: the one that `invar adapt` made for this scene, or else "
                f"{bundled.RECOMMENDED}. Only a blind policy, with --camera '[]', needs none."
            )
        extractor = FeatureExtractor(encoder, device, config.precision)
    sizes = [extractor.frame_size(config.size, x) for x in data.aspects] if extractor else []
    metadata = _describe_policy(config, data, extractor, sizes)
    with output.claim(metadata) as stored, reuse_freed_memory(), ExitStack() as open_files:
        if stored.get("chosen"):
            if has_intact_head(out, stored):
                return stored
            console.print(f"{out / HEAD} is missing or damaged, so the policy is trained again.")
            output.write(metadata)
        features = None
        if extractor:
            shown = " and ".join(f"{height}x{width}" for height, width in dict.fromkeys(sizes))
            console.print(
                f"{data.frame_count} frames a camera, at {shown} "
                f"(--size {config.size}, --stride {config.stride})."
            )
            photos = PhotoFolders.of(config)
            features = cached_features(
                data, extractor, sizes, config.draws, photos, workers.count, open_files
            )
        head_config = PolicyHeadConfig(**metadata["head"])
        trainer = BehaviorCloning(config, head_config, data, features, device)
        history = _train(trainer, Policy(metadata, trainer.ema_head, extractor), data, out, workers)
        metadata.update(_keep_best_checkpoint(history, out))
        stored = output.write(metadata)
        remove(out / RESUME)
        remove(out / "checkpoints")
    return stored


def head_config_for(
    config: PolicyConfig,
    data: PolicyDataset,
    extractor: FeatureExtractor | None,
    sizes: list[FrameSize],
) -> PolicyHeadConfig:
    """The sizes of a head for this data. Without an extractor, it is blind."""
    grids = extractor.grids(sizes) if extractor else []
    return PolicyHeadConfig(
        cameras=len(grids),
        places=max((rows * columns for rows, columns in grids), default=0),
        dim=extractor.encoder.dim if extractor else 0,
        proprioception=data.episodes[0].proprioception.shape[1],
        action=data.episodes[0].actions.shape[1],
        chunk=config.chunk,
        width=config.width,
        queries=config.queries,
        modes=config.modes,
        grids=grids if len(set(grids)) > 1 else (),
    )


def _describe_policy(
    config: PolicyConfig,
    data: PolicyDataset,
    extractor: FeatureExtractor | None,
    sizes: list[FrameSize],
) -> PolicyMetadata:
    inputs = resume_settings(replace(config, cameras=data.cameras))
    inputs |= PhotoFolders.of(config).hashes() if config.draws else {}
    inputs |= {"data": data.fingerprint, "encoder": extractor.weights_hash if extractor else None}
    inputs |= data.identity
    simulator = data.simulator
    return PolicyMetadata(
        encoder=_reference(extractor) if extractor else None,
        cameras=list(data.cameras),
        frame_size=list(sizes[0]) if sizes else [0, 0],
        frame_sizes=[list(size) for size in sizes],
        # A render is never stretched, but a dataset's frames may have been.
        fit="crop" if data.is_rendered else None,
        proprioception=list(data.proprioception),
        longest_episode=max(len(episode.actions) for episode in data.episodes),
        execute=config.execute,
        hz=data.hz,
        world={"robot": simulator.robot, "task": simulator.task} if simulator else None,
        head=asdict(head_config_for(config, data, extractor, sizes)),
        episodes=len(data.episodes),
        frames=data.frame_count,
        inputs=inputs,
    )


def _reference(extractor: FeatureExtractor) -> EncoderReference:
    """The encoder's name. A folder in the user's home starts with ~, which hides their name."""
    name = extractor.name
    if Path(name).is_relative_to(home := Path.home().resolve()):
        name = str("~" / Path(name).relative_to(home))
    return EncoderReference(name=name, weights=extractor.weights_hash)


def _train(
    trainer: BehaviorCloning, policy: Policy, data: PolicyDataset, out: Path, workers: WorkerPool
) -> list[EpochMetrics]:
    """Run the remaining epochs, and validate `policy`, which shares the trainer's EMA head."""
    config = trainer.config
    history = _resume(trainer, out / RESUME)
    last_save = time.monotonic()
    seeds = [episode_seed(SeedStream.VALIDATION, n) for n in range(config.validation_episodes)]
    specs = []
    if data.simulator:
        longest = max(len(episode.actions) for episode in data.episodes)
        max_steps = rollout.HORIZON_FACTOR * longest if data.simulator.env else None
        specs = [replace(data.simulator, seed=seed, max_steps=max_steps) for seed in seeds]
    with track("Training", config.epochs, len(history)) as advance:
        for epoch in range(len(history) + 1, config.epochs + 1):
            metrics: EpochMetrics = {"epoch": epoch, "loss": trainer.train_epoch(epoch)}
            is_checkpoint = epoch in checkpoint_epochs(config.epochs)
            if is_checkpoint:
                metrics["val/loss"] = trainer.held_out_loss()
                metrics |= _validate(policy, specs, workers) if specs else {}
                _save(_checkpoint_file(out, epoch), trainer.ema_head.state_dict())
            history.append(metrics)
            if is_checkpoint or time.monotonic() - last_save > SAVE_EVERY_S:
                _save(out / RESUME, trainer.state_dict(), {"rows": json.dumps(history)})
                write_text(out / METRICS, "".join(json.dumps(row) + "\n" for row in history))
                last_save = time.monotonic()
            advance(1, f"loss {metrics['loss']:.3f}")
    return history


def _validate(policy: Policy, specs: list[EpisodeSpec], workers: WorkerPool) -> EpochMetrics:
    episodes = rollout.run_episodes(policy, specs, ShiftConfig(), workers)
    means = rollout.mean_scores(list(map(rollout.score_episode, episodes)))
    metrics = {"val/coverage": means.get("coverage"), "val/success": means["success"]}
    return {name: value for name, value in metrics.items() if value is not None}


def _resume(trainer: BehaviorCloning, path: Path) -> list[EpochMetrics]:
    """Load the trainer's saved state, if there is one, and return the epochs that it has done."""
    if not path.exists():
        return []
    try:
        trainer.load_state_dict(load_file(path))
        with safe_open(path, "pt") as file:
            return json.loads(file.metadata()["rows"])
    except (SafetensorError, RuntimeError, KeyError, ValueError):
        raise InvarError(f"{path} is damaged. Delete it, and training starts again.") from None


def _keep_best_checkpoint(history: list[EpochMetrics], out: Path) -> TrainingSummary:
    """Save the best in closed loop as the policy's head. The held-out loss breaks ties."""
    checkpoints = [row for row in history if "val/loss" in row]
    metric = "val/coverage" if "val/coverage" in history[-1] else "val/success"
    best = max(checkpoints, key=lambda row: (row.get(metric, 0), -row["val/loss"]))
    best_epoch = int(best["epoch"])
    _save(out / HEAD, load_file(_checkpoint_file(out, best_epoch)))
    epochs = np.array([row["epoch"] for row in checkpoints])
    scores = np.array([row.get(metric) for row in checkpoints])
    return TrainingSummary(
        checkpoints=checkpoints,
        chosen={"epoch": best_epoch, "weights": sha256(out / HEAD)[:16]},
        epochs_to_90=epochs_to_reach(epochs, scores, 0.9) if metric in best else None,
    )


def _checkpoint_file(out: Path, epoch: int) -> Path:
    return out / "checkpoints" / f"epoch-{epoch}.safetensors"


def _save(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with atomic(path) as partial:
        partial.write_bytes(save({k: v.cpu().contiguous() for k, v in tensors.items()}, metadata))
