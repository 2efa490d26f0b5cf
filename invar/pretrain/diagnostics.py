"""Signs that a run is going wrong while its loss looks well, and the diagnosis of each."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from invar.encoder.vit import Features
from invar.errors import InvarError
from invar.metrics.rank import effective_rank
from invar.pretrain.config import PretrainConfig

MIN_RANK_KEPT = 0.2  # of the backbone's
MIN_SPREAD_KEPT = 0.05
MAX_ENTROPY = 0.99  # of ln K
MIN_PROTOTYPES = 1.5
PATIENCE = 3  # logged lines in a row
MIN_STEPS = 20  # that those must span, however often the run logs

Row = dict[str, Any]


def feature_health(features: Features, backbone: Features) -> dict[str, float]:
    """The student's features beside the backbone's, on the same clean frames."""
    ours, theirs = (each.patches.flatten(0, 2).float() for each in (features, backbone))
    rank = effective_rank(ours)
    return {
        "feature_rank": rank,
        "feature_rank_kept": rank / max(effective_rank(theirs), 1),
        "feature_spread_kept": _spread(ours) / max(_spread(theirs), 1e-9),
        "drift": 1 - functional.cosine_similarity(ours, theirs).mean().item(),
        "drift_cls": 1 - functional.cosine_similarity(features.cls, backbone.cls).mean().item(),
    }


def _spread(patches: Tensor) -> float:
    """Rank alone misses features that shrink evenly towards one point."""
    directions = functional.normalize(patches, dim=-1)
    return torch.linalg.vector_norm(directions - directions.mean(dim=0), dim=-1).mean().item()


def check_finite(figures: dict[str, float], step: int, bf16: bool) -> None:
    if broken := [name for name, value in figures.items() if not math.isfinite(value)]:
        what = "gradient" if "grad_norm" in broken else "student's output"
        if terms := [name.removeprefix("loss/") for name in broken if name.startswith("loss/")]:
            what = f"loss ({', '.join(terms)})"
        fixes = "a lower --optim.lr" if step > 1 else "other temperatures or another backbone"
        raise InvarError(
            f"The {what} became NaN or infinite at step {step}. Earlier checkpoints are kept. "
            f"Start a new run with {fixes}{', or --precision fp32' if bf16 else ''}."
        )


def check_collapse(rows: list[Row], config: PretrainConfig) -> None:
    if config.stop_on_collapse and (diagnosis := _diagnose(rows, config)):
        raise InvarError(
            f"The run has collapsed by step {rows[-1]['step']}: {diagnosis}, in a new run. Earlier "
            "checkpoints are kept. To go on regardless, add --stop-on-collapse false."
        )


def _diagnose(rows: list[Row], config: PretrainConfig) -> str | None:
    """What has been wrong in each of the latest logged lines, and what to do about it."""
    last = rows[-1]
    recent = [row for row in rows if row["step"] > last["step"] - MIN_STEPS]
    recent = max(recent, rows[-PATIENCE:], key=len)
    if last["step"] < MIN_STEPS or len(recent) < PATIENCE:
        return None

    def stayed(name: str, above: float = -math.inf, below: float = math.inf) -> bool:
        return all(name in row and above < row[name] < below for row in recent)

    lost_rank = stayed("feature_rank_kept", below=MIN_RANK_KEPT)
    lost_spread = stayed("feature_spread_kept", below=MIN_SPREAD_KEPT)
    # The foreground term gives most patches one feature on purpose, and its targets are fixed.
    is_intended = "foreground" in config.loss.active() and not config.teacher.moves
    if (lost_rank or lost_spread) and not is_intended:
        return (
            f"the patch features keep {last['feature_rank_kept']:.0%} of the backbone's rank and "
            f"{last['feature_spread_kept']:.0%} of its spread. Lower --optim.lr, or raise "
            "--teacher.momentum"
        )
    if term := config.loss.prototype:
        if stayed("teacher_entropy", above=MAX_ENTROPY * math.log(term.prototypes)):
            return (
                f"the teacher's targets are uniform (entropy {last['teacher_entropy']:.2f}, and "
                f"ln K is {math.log(term.prototypes):.2f}), so the student learns nothing. Lower "
                "--loss.prototype.teacher_temperature or --optim.head_lr"
            )
        if config.batch_size > 2 and stayed("prototypes_used", below=MIN_PROTOTYPES):
            return (
                "the teacher gives every pair the same prototype. Lower "
                "--loss.prototype.centre_momentum, or raise --loss.prototype.teacher_temperature"
            )
    return None
