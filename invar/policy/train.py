"""`invar policy train`: clone a dataset's behavior, and keep the best of five checkpoints."""

import json
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from invar._utils.files import atomic, remove, sha256, write_text
from invar._utils.folders import OutputFolder
from invar._utils.processes import reuse_freed_memory
from invar._utils.progress import console, track
from invar.config import essentials
from invar.encoder.loading import choose_device
from invar.errors import InvarError
from invar.metrics.learning import epochs_to_reach
from invar.policy import rollout
from invar.policy.behavior_cloning import BehaviorCloning
from invar.policy.config import PolicyConfig
from invar.policy.data import PolicyDataset, open_data
from invar.policy.episodes import EpisodeSpec, PhotoFolders, SeedStream, ShiftConfig, layout_seed
from invar.policy.feature_cache import cached_features
from invar.policy.feature_extractor import FeatureExtractor
from invar.policy.head import PolicyHeadConfig
from invar.policy.policy import FORMAT, HEAD, POLICY, Policy
from invar.policy.workers import Workers

CHECKPOINTS = 5
METRICS, RESUME = "metrics.jsonl", "resume.safetensors"
SAVE_EVERY_S = 30

Row = dict[str, Any]


def checkpoint_epochs(epochs: int) -> list[int]:
    """Closer together at the start, where a policy gains most."""
    return [max(n, round(epochs * (n / CHECKPOINTS) ** 2)) for n in range(1, CHECKPOINTS + 1)]


def train_policy(
    config: PolicyConfig, source: Path, encoder: str | None, out: Path, workers: Workers
) -> dict[str, Any]:
    """Returns what its policy.json holds."""
    output = OutputFolder(out, POLICY, FORMAT, "policy")
    output.check_free()
    data, device = open_data(source, config, workers), choose_device(config.device)
    if data.cameras and not encoder:
        raise InvarError("Name an --encoder, such as invar-small-v2, or give --cameras '[]'.")
    eyes = FeatureExtractor(encoder, device, config.precision) if data.cameras and encoder else None
    about = _describe(config, data, eyes)
    with output.claim(about) as stored, reuse_freed_memory():
        if stored.get("chosen"):
            return stored
        size, photos = tuple(about["frame_size"]), PhotoFolders.of(config)
        features = None
        if eyes:
            console.print(
                f"{about['frames']} frames a camera, at {size[0]}x{size[1]} (--size {config.size}, "
                f"--stride {config.stride})."
            )
            features = cached_features(data, eyes, size, config.draws, photos, workers.count)
        learner = BehaviorCloning(config, PolicyHeadConfig(**about["head"]), data, features, device)
        rows = _fit(learner, Policy(about, learner.average, eyes), data, out, workers)
        about |= _choose(rows, out)
        output.write(about)
        remove(out / RESUME)
        remove(out / "checkpoints")
    return FORMAT.stamp(about)


def _describe(
    config: PolicyConfig, data: PolicyDataset, eyes: FeatureExtractor | None
) -> dict[str, Any]:
    first = data.tracks[0]
    height, width = eyes.fit(config.size, data.aspect) if eyes else (0, 0)
    shape = PolicyHeadConfig(
        cameras=len(data.cameras),
        places=height * width // eyes.encoder.patch_size**2 if eyes else 0,
        dim=eyes.encoder.dim if eyes else 0,
        proprioception=first.proprioception.shape[1],
        action=first.actions.shape[1],
        chunk=config.chunk,
        width=config.width,
        queries=config.queries,
        modes=config.modes,
    )
    inputs = essentials(replace(config, cameras=data.cameras))
    inputs |= PhotoFolders.of(config).identity() if config.draws else {}
    return {
        "encoder": eyes and {"name": eyes.name, "weights": eyes.weights},
        "cameras": list(data.cameras),
        "frame_size": [height, width],
        "execute": config.execute,
        "hz": data.hz,
        "world": data.world,
        "head": asdict(shape),
        "episodes": len(data.tracks),
        "frames": sum(len(one.steps) for one in data.tracks),
        "inputs": inputs | {"data": data.fingerprint, "encoder": eyes and eyes.weights},
    }


def _fit(
    learner: BehaviorCloning, policy: Policy, data: PolicyDataset, out: Path, workers: Workers
) -> list[Row]:
    config, rows, saved = learner.config, _resume(learner, out / RESUME), time.monotonic()
    count = config.validation_episodes
    seeds = [layout_seed(SeedStream.VALIDATION, number) for number in range(count)]
    layouts = [EpisodeSpec(**data.world, seed=seed) for seed in seeds] if data.world else []
    with track("Training", config.epochs, len(rows)) as advance:
        for epoch in range(len(rows) + 1, config.epochs + 1):
            row: Row = {"epoch": epoch, "loss": learner.epoch(epoch)}
            if is_checkpoint := epoch in checkpoint_epochs(config.epochs):
                row["val/loss"] = learner.held_out_loss()
                if layouts:
                    outcomes = rollout.play(policy, layouts, ShiftConfig(), workers)
                    figures = rollout.summarise(list(map(rollout.as_row, outcomes)))
                    row |= {f"val/{name}": figures[name] for name in figures["intervals"]}
                weights = {k: v.cpu().contiguous() for k, v in learner.average.state_dict().items()}
                _write(_checkpoint(out, epoch), save(weights))
            rows.append(row)
            if is_checkpoint or time.monotonic() - saved > SAVE_EVERY_S:
                _write(out / RESUME, save(learner.state(), {"rows": json.dumps(rows)}))
                write_text(out / METRICS, "".join(json.dumps(one) + "\n" for one in rows))
                saved = time.monotonic()
            advance(1, f"loss {row['loss']:.3f}")
    return rows


def _resume(learner: BehaviorCloning, path: Path) -> list[Row]:
    if not path.exists():
        return []
    try:
        learner.restore(load_file(path))
        with safe_open(path, "pt") as file:
            return json.loads(file.metadata()["rows"])
    except (SafetensorError, RuntimeError, KeyError, ValueError):
        raise InvarError(f"{path} is damaged. Delete it, and training starts again.") from None


def _choose(rows: list[Row], out: Path) -> dict[str, Any]:
    checkpoints = [row for row in rows if "val/loss" in row]
    measure = next((name for name in ("val/coverage", "val/success") if name in rows[-1]), None)
    best = max(checkpoints, key=lambda row: (row.get(measure or "", 0), -row["val/loss"]))
    _write(out / HEAD, _checkpoint(out, best["epoch"]).read_bytes())
    epochs, scores = (
        np.array([row.get(k or "") for row in checkpoints]) for k in ("epoch", measure)
    )
    return {
        "checkpoints": checkpoints,
        "chosen": {"epoch": best["epoch"], "weights": sha256(out / HEAD)[:16]},
        "epochs_to_90": measure and epochs_to_reach(epochs, scores, 0.9),
    }


def _checkpoint(out: Path, epoch: int) -> Path:
    return out / "checkpoints" / f"epoch-{epoch}.safetensors"


def _write(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)
