"""From a run's newest checkpoint to an encoder's folder."""

from pathlib import Path

from invar.config import dump
from invar.encoder.saving import save_encoder
from invar.encoder.vit import Backbone, build_vit
from invar.errors import InvarError
from invar.pretrain.run import Run
from invar.progress import console


def export(folder: Path, out: Path) -> None:
    """Export the moving average if the run kept one, and else the student."""
    run = Run.read(folder)
    config, origin = run.config, run.backbone
    if not (step := run.latest_step()):
        raise InvarError(f"{folder} has no checkpoint yet. Run its `invar pretrain` command again.")
    if step < config.steps:
        console.print(f"The run is unfinished: exporting step {step} of {config.steps}.")
    network = "teacher" if config.teacher.momentum < 1 else "student"
    weights = run.load(step, network)[network]
    vit, model_args = build_vit(origin["architecture"], origin["model_args"])
    vit.load_state_dict(
        {k.removeprefix("vit."): v for k, v in weights.items() if k.startswith("vit.")}
    )
    training = {
        "backbone": origin["name"],
        "backbone_weights": origin["weights"],
        "corpus": run.corpus,
        "steps": step,
        "network": network,
        "config": dump(config),
    }
    licence = origin["licence"], origin["licence_text"]
    save_encoder(
        Backbone(vit, origin["architecture"], model_args, str(folder), *licence, training), out
    )
