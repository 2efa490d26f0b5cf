"""Exporting one of a run's checkpoints as an encoder's folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from invar._utils.progress import console
from invar.config import dump
from invar.encoder import bundled
from invar.encoder.loading import load_backbone
from invar.encoder.lora import merge_lora_state
from invar.encoder.provenance import hub_id
from invar.encoder.saving import save_encoder
from invar.encoder.vit import (
    Backbone,
    TrainingRecord,
    ValidationScores,
    build_vit,
    stages,
    weights_hash,
)
from invar.errors import InvarError
from invar.pretrain.diagnostics import diagnose_features
from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run


def export(folder: Path, out: Path, checkpoint: str = "best", strength: float = 1) -> None:
    """Write the encoder of the run in `folder` to `out`, with any LoRA adapters merged in.

    `checkpoint` is "best", "last" or a step. `strength` scales the change from the backbone.
    """
    run = Run.read(folder)
    step = choose_step(run, checkpoint)
    reached = run.checkpoints.steps()[-1]
    note = f" The run is unfinished, at step {reached}." if reached < run.config.steps else ""
    console.print(f"Exporting step {step} of {run.config.steps}.{note}")
    training = training_record(run, step, strength)
    check_sound(run, training, is_chosen_for_user=checkpoint == "best")
    network = run.config.exported_network
    weights = merge_lora_state(run.checkpoints.load(step, network)[network])
    if strength != 1:
        initial = load_initial_vit(run).state_dict()
        weights = {name: initial[name].lerp(weights[name], strength) for name in initial}
    architecture = run.backbone["architecture"]
    vit, model_args = build_vit(architecture, run.backbone["model_args"])
    vit.load_state_dict(weights)
    terms = (run.backbone["licence"], run.backbone["licence_text"])
    save_encoder(Backbone(vit, architecture, model_args, "run", *terms, training), out)


def load_initial_vit(run: Run) -> nn.Module:
    """Load the backbone that `run` started from, and check that it has not changed."""
    name = run.backbone["name"]
    vit = load_backbone(name).vit
    if weights_hash(vit) != run.backbone["weights"]:
        raise InvarError(f"{name} has changed since {run.folder} was trained from it. Restore it.")
    return vit


def training_record(run: Run, step: int, strength: float) -> TrainingRecord:
    """How an encoder was trained. `public_record` takes the paths out of this, for its folder."""
    # The record of a warm start covers all that its backbone had seen.
    earlier = run.warm_start["training"] if run.warm_start else None
    parent: Mapping[str, Any] = earlier or run.backbone.get("training") or {}
    corpus: dict[str, Any] = dict(run.corpus)
    hashes = f"{parent.get('trained_on', '')} {corpus.pop('trained_on', '')}"
    record: TrainingRecord = {
        "real_episodes": sorted(
            {*parent.get("real_episodes", []), *corpus.get("real_episodes", [])}
        ),
        "trained_on": " ".join(sorted(set(hashes.split()))),
        "backbone": run.backbone["name"],
        "backbone_weights": run.backbone["weights"],
        "corpus": corpus,
        "steps": step,
        "strength": strength,
        "network": run.config.exported_network,
        "config": dump(run.config),
    }
    if earlier:
        record["earlier_stages"] = stages(earlier)
    ancestors = (run.backbone["name"], parent.get("base_model", ""), parent.get("backbone", ""))
    if base_model := next(filter(None, map(hub_id, ancestors)), None):
        record["base_model"] = base_model
    if ancestor := _bundled_start(run) or parent.get("bundled_ancestor"):
        record["bundled_ancestor"] = ancestor
    if strength == 1 and (scores := _validation_scores(run, step)):
        record["validation"] = scores
    return record


def _logged(run: Run, step: int) -> dict[str, Any]:
    return next((row for row in read_metrics(run.folder) if row["step"] == step), {})


def _bundled_start(run: Run) -> str | None:
    """The bundled encoder that gave `run` its first adapters, or else its backbone."""
    adapters = run.config.adapters
    if adapters and adapters.init in bundled.names():
        return adapters.init
    return bundled.name_of(run.backbone["weights"])


def _validation_scores(run: Run, step: int) -> ValidationScores | None:
    row = _logged(run, step)
    measured = [key.removeprefix("val/") for key in row if key.startswith("val/")]
    metric = run.config.validation.main_metric(measured)
    if not metric or f"val_backbone/{metric}" not in row:
        return None
    score = row[f"val/{metric}"]
    baseline = row[f"val_backbone/{metric}"]
    is_worse = score > baseline if metric == "relative_error" else score < baseline
    return ValidationScores(metric=metric, score=score, backbone_score=baseline, is_worse=is_worse)


def check_sound(run: Run, training: TrainingRecord, is_chosen_for_user: bool) -> None:
    """Never pass a collapsed checkpoint off as the best, nor a worse one as an improvement."""
    step = training["steps"]
    if diagnosis := diagnose_features([_logged(run, step)], run.config):
        message = f"{run.folder} had collapsed at step {step}: {diagnosis}. Then start a new run."
        if is_chosen_for_user:
            raise InvarError(f"{message} To export it regardless, add --checkpoint {step}.")
        console.print(f"Warning: {message}")
    if (scores := _validation_scores(run, step)) and scores["is_worse"]:
        console.print(
            f"Warning: step {step} is worse than the backbone that it started from, with a "
            f"{scores['metric']} of {scores['score']:.3f} against {scores['backbone_score']:.3f}. "
            f"Unless another probe shows a gain, use {run.backbone['name']} instead."
        )


def choose_step(run: Run, choice: str) -> int:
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
