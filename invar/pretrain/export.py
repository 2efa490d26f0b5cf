"""From one of a run's checkpoints to an encoder's folder."""

from pathlib import Path

from invar.config import dump
from invar.encoder.saving import save_encoder
from invar.encoder.vit import Backbone, build_vit
from invar.errors import InvarError
from invar.pretrain.adapters import plain_vit_state
from invar.pretrain.run import Run
from invar.progress import console


def export(folder: Path, out: Path, checkpoint: str = "best") -> None:
    """`checkpoint` is "best", "last" or a step."""
    run = Run.read(folder)
    config, origin = run.config, run.backbone
    step = _choose(run, checkpoint)
    reached = run.checkpoints.steps()[-1]
    unfinished = f" The run is unfinished, at step {reached}." if reached < config.steps else ""
    console.print(f"Exporting step {step} of {config.steps}.{unfinished}")
    vit, model_args = build_vit(origin["architecture"], origin["model_args"])
    vit.load_state_dict(
        plain_vit_state(run.checkpoints.load(step, config.exported)[config.exported])
    )
    training = {
        "backbone": origin["name"],
        "backbone_weights": origin["weights"],
        "corpus": run.corpus,
        "steps": step,
        "network": config.exported,
        "config": dump(config),
    }
    licence = origin["licence"], origin["licence_text"]
    save_encoder(
        Backbone(vit, origin["architecture"], model_args, str(folder), *licence, training), out
    )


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
