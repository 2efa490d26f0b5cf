"""Exporting one of a run's checkpoints as an encoder's folder."""

from pathlib import Path

from torch import nn

from invar._utils.progress import console
from invar.config import dump
from invar.encoder.loading import load_backbone
from invar.encoder.lora import merge_lora_state
from invar.encoder.saving import save_encoder
from invar.encoder.vit import Backbone, TrainingRecord, build_vit, weights_hash
from invar.errors import InvarError
from invar.pretrain.run import Run


def export(folder: Path, out: Path, checkpoint: str = "best", strength: float = 1) -> None:
    """Write the encoder of the run in `folder` to `out`, with any LoRA adapters merged in.

    `checkpoint` is "best", "last" or a step. `strength` scales the change from the backbone.
    """
    run = Run.read(folder)
    step = _choose_step(run, checkpoint)
    reached = run.checkpoints.steps()[-1]
    note = f" The run is unfinished, at step {reached}." if reached < run.config.steps else ""
    console.print(f"Exporting step {step} of {run.config.steps}.{note}")
    network = run.config.exported_network
    weights = merge_lora_state(run.checkpoints.load(step, network)[network])
    if strength != 1:
        initial = load_initial_vit(run).state_dict()
        weights = {name: initial[name].lerp(weights[name], strength) for name in initial}
    architecture = run.backbone["architecture"]
    vit, model_args = build_vit(architecture, run.backbone["model_args"])
    vit.load_state_dict(weights)
    licence = (run.backbone["licence"], run.backbone["licence_text"])
    training = training_record(run, step, strength)
    save_encoder(Backbone(vit, architecture, model_args, str(folder), *licence, training), out)


def load_initial_vit(run: Run) -> nn.Module:
    """Load the backbone that `run` started from, and check that it has not changed."""
    name = run.backbone["name"]
    vit = load_backbone(name).vit
    if weights_hash(vit) != run.backbone["weights"]:
        raise InvarError(f"{name} has changed since {run.folder} was trained from it. Restore it.")
    return vit


def training_record(run: Run, step: int, strength: float) -> TrainingRecord:
    """What an encoder's config.json says about how it was trained."""
    inherited = (run.backbone.get("training") or {}).get("real_episodes", [])
    return {
        "real_episodes": sorted({*inherited, *run.corpus.get("real_episodes", [])}),
        "backbone": run.backbone["name"],
        "backbone_weights": run.backbone["weights"],
        "corpus": dict(run.corpus),
        "steps": step,
        "strength": strength,
        "network": run.config.exported_network,
        "config": dump(run.config),
    }


def _choose_step(run: Run, choice: str) -> int:
    checkpoints = run.checkpoints
    if not (steps := checkpoints.steps()):
        raise InvarError(
            f"{run.folder} has no checkpoint yet. Run its `invar pretrain` command again."
        )
    if choice in ("best", "last"):
        return checkpoints.best() if choice == "best" else checkpoints.latest()
    if choice not in map(str, steps) or not checkpoints.is_intact(int(choice)):
        intact = "".join(f", {step}" for step in steps if checkpoints.is_intact(step))
        raise InvarError(
            f"{run.folder} has no intact checkpoint '{choice}'. Choose from: best, last{intact}."
        )
    return int(choice)
