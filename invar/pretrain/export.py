"""From one of a run's checkpoints to an encoder's folder, or to a bundled encoder."""

import shutil
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import nn

from invar._utils.files import atomic, write_json
from invar._utils.progress import console
from invar.config import dump
from invar.encoder import bundled
from invar.encoder.loading import load_backbone
from invar.encoder.lora import merged_vit_state
from invar.encoder.saving import CARD, CONFIG, save_encoder
from invar.encoder.vit import Backbone, build_vit, weights_hash
from invar.errors import InvarError
from invar.pretrain.run import Run


def export(folder: Path, out: Path, checkpoint: str = "best", strength: float = 1) -> None:
    """`checkpoint` is "best", "last" or a step. `strength` scales its change from the backbone."""
    run = Run.read(folder)
    config, origin = run.config, run.backbone
    step = _choose(run, checkpoint)
    reached = run.checkpoints.steps()[-1]
    unfinished = f" The run is unfinished, at step {reached}." if reached < config.steps else ""
    console.print(f"Exporting step {step} of {config.steps}.{unfinished}")
    vit, model_args = build_vit(origin["architecture"], origin["model_args"])
    weights = merged_vit_state(run.checkpoints.load(step, config.exported)[config.exported])
    if strength != 1:
        before = _backbone_of(run).state_dict()
        weights = {name: before[name].lerp(weights[name], strength) for name in before}
    vit.load_state_dict(weights)
    licence, training = (origin["licence"], origin["licence_text"]), _training(run, step, strength)
    save_encoder(
        Backbone(vit, origin["architecture"], model_args, str(folder), *licence, training), out
    )


def bundle(folder: Path, name: str, card: Path, revision: str, strength: float = 1) -> None:
    """Store a finished run's last adapters in the package, where `invar.load(name)` finds them."""
    run, out = Run.read(folder), bundled.FOLDER / name
    config = run.config
    if out.exists():
        raise InvarError(f"The weights behind {name} must never change. Choose a new name.")
    if not 0 < strength <= 1:
        raise InvarError(f"The strength is {strength}. Give one above 0, and at most 1.")
    if not config.adapters or run.checkpoints.latest() < config.steps:
        raise InvarError(f"{folder} is not a finished run with adapters. Give one that is.")
    state = run.checkpoints.load(config.steps, config.exported)[config.exported]
    adapters = {
        key.removeprefix("vit."): (tensor * (strength if key.endswith(".up") else 1)).half()
        for key, tensor in state.items()
        if key.endswith((".up", ".down"))
    }
    if len(content := save(adapters)) > bundled.MAX_BYTES:
        raise InvarError(f"The adapters take {len(content) / 1e6:.1f} MB. Train a lower rank.")
    vit = _backbone_of(run)
    bundled.merge_lora(vit, adapters)
    about: dict[str, Any] = {
        "weights": weights_hash(vit),
        "revision": revision,
        "training": _training(run, config.steps, strength),
    }
    if (earlier := run.backbone["name"]) in bundled.names():
        # Probes compare an encoder with its backbone, which should be the untrained one.
        first = bundled.FORMAT.read(bundled.FOLDER / earlier / CONFIG)["training"]
        about["training"] |= {key: first[key] for key in ("backbone", "backbone_weights")}
        about["continues"] = earlier
    with atomic(out) as partial:
        partial.mkdir()
        (partial / bundled.ADAPTERS).write_bytes(content)
        shutil.copyfile(card, partial / CARD)
        write_json(partial / CONFIG, bundled.FORMAT.stamp(about))


def _backbone_of(run: Run) -> nn.Module:
    name = run.backbone["name"]
    if weights_hash(vit := load_backbone(name).vit) != run.backbone["weights"]:
        raise InvarError(f"{name} has changed since {run.folder} was trained from it. Restore it.")
    return vit


def _training(run: Run, step: int, strength: float) -> dict[str, Any]:
    inherited = (run.backbone.get("training") or {}).get("real_episodes", [])
    return {
        "real_episodes": sorted({*inherited, *run.corpus.get("real_episodes", [])}),
        "backbone": run.backbone["name"],
        "backbone_weights": run.backbone["weights"],
        "corpus": run.corpus,
        "steps": step,
        "strength": strength,
        "network": run.config.exported,
        "config": dump(run.config),
    }


def _choose(run: Run, wanted: str) -> int:
    checkpoints = run.checkpoints
    if not (steps := checkpoints.steps()):
        raise InvarError(
            f"{run.folder} has no checkpoint yet. Run its `invar pretrain` command again."
        )
    if wanted in ("best", "last"):
        return checkpoints.best() if wanted == "best" else checkpoints.latest()
    if wanted not in map(str, steps) or not checkpoints.is_whole(int(wanted)):
        whole = "".join(f", {step}" for step in steps if checkpoints.is_whole(step))
        raise InvarError(
            f"{run.folder} has no whole checkpoint '{wanted}'. Choose from: best, last{whole}."
        )
    return int(wanted)
