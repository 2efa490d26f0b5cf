"""Detecting NaNs, and representation collapse, which the loss alone does not show."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from invar.encoder.vit import Features
from invar.errors import InvarError
from invar.metrics.rank import effective_rank
from invar.pretrain.config import PretrainConfig
from invar.pretrain.logger import LogRecord

MIN_RANK_KEPT = 0.2  # of the backbone's
MIN_SPREAD_KEPT = 0.05
MIN_SEPARATION_KEPT = 0.2
MAX_ENTROPY = 0.99  # of ln K
MIN_PROTOTYPES = 1.5
MIN_RECORDS = 3  # A symptom must last for this many log records in a row,
MIN_STEPS = 20  # and for this many steps, however often the run logs.

Rows = Sequence[Mapping[str, float]]  # the metrics of some log records


def feature_health(features: Features, backbone: Features) -> dict[str, float]:
    """Compare the student's features with the backbone's, on the same clean frames."""
    patches = features.patches.flatten(0, 2).float()
    backbone_patches = backbone.patches.flatten(0, 2).float()
    rank = effective_rank(patches)
    return {
        "feature_rank": rank,
        "feature_rank_kept": rank / max(effective_rank(backbone_patches), 1),
        "feature_spread_kept": _spread(patches) / max(_spread(backbone_patches), 1e-9),
        "drift": 1 - functional.cosine_similarity(patches, backbone_patches).mean().item(),
        "drift_cls": 1 - functional.cosine_similarity(features.cls, backbone.cls).mean().item(),
    }


def separation_kept(features: Features, backbone: Features, foreground: Tensor) -> float:
    """How far the foreground's features lie from the scenery's, relative to the backbone's.

    `foreground` is (B, h, w): the share of each patch that shows the robot or an object.
    """
    weights = (foreground / foreground.sum() - (1 - foreground) / (1 - foreground).sum())[..., None]

    def separation(patches: Tensor) -> float:
        directions = functional.normalize(patches.float(), dim=-1)
        return torch.linalg.vector_norm((weights * directions).sum(dim=(0, 1, 2))).item()

    return separation(features.patches) / max(separation(backbone.patches), 1e-9)


def _spread(patches: Tensor) -> float:
    """The mean distance from the mean direction. Rank misses an even shrinking to one point."""
    directions = functional.normalize(patches, dim=-1)
    return torch.linalg.vector_norm(directions - directions.mean(dim=0), dim=-1).mean().item()


def check_finite(metrics: dict[str, float], step: int, bf16: bool) -> None:
    if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
        quantity = "gradient" if "grad_norm" in broken else "student's output"
        if terms := [name.removeprefix("loss/") for name in broken if name.startswith("loss/")]:
            quantity = f"loss ({', '.join(terms)})"
        fixes = "a lower --optim.lr" if step > 1 else "other temperatures or another backbone"
        raise InvarError(
            f"The {quantity} became NaN or infinite at step {step}. Earlier checkpoints are kept. "
            f"Start a new run with {fixes}{', or --precision fp32' if bf16 else ''}."
        )


class CollapseDetector:
    """A check of the latest log records that stops a run which has collapsed."""

    def __init__(self, config: PretrainConfig, history: Iterable[LogRecord]) -> None:
        self.config = config
        self.history = deque(history, maxlen=MIN_STEPS)

    def check(self, record: LogRecord) -> None:
        self.history.append(record)
        recent = [earlier for earlier in self.history if earlier.step > record.step - MIN_STEPS]
        recent = max(recent, list(self.history)[-MIN_RECORDS:], key=len)
        if not self.config.stop_on_collapse or record.step < MIN_STEPS or len(recent) < MIN_RECORDS:
            return
        rows = [earlier.metrics for earlier in recent]
        if diagnosis := diagnose_features(rows, self.config) or _diagnose_head(rows, self.config):
            raise InvarError(
                f"The run has collapsed by step {record.step}: {diagnosis}. Then start a new run. "
                "Earlier checkpoints are kept. To go on regardless, add --stop-on-collapse false."
            )


def diagnose_features(rows: Rows, config: PretrainConfig) -> str | None:
    """Say how the features have collapsed in every one of these rows, and what to do about it."""
    last = rows[-1]
    lost_rank = _stayed(rows, "feature_rank_kept", below=MIN_RANK_KEPT)
    lost_spread = _stayed(rows, "feature_spread_kept", below=MIN_SPREAD_KEPT)
    # Some terms give all scenery one feature on purpose, so rank and spread may fall.
    # The robot and the objects must still stand out from it.
    flattens_scenery = any(term.FLATTENS_SCENERY for term in config.loss.active().values())
    if flattens_scenery and not config.teacher.uses_ema:
        if _stayed(rows, "foreground_separation_kept", below=MIN_SEPARATION_KEPT):
            return (
                "the robot and the objects have much the same features as the scenery, with "
                f"{last['foreground_separation_kept']:.0%} of the backbone's distance between "
                "them. Lower --optim.lr"
            )
        if "foreground_separation_kept" in last or not lost_spread:
            return None
    if lost_rank or lost_spread:
        return (
            f"the patch features keep {last['feature_rank_kept']:.0%} of the backbone's rank and "
            f"{last['feature_spread_kept']:.0%} of its spread. Lower --optim.lr, or raise "
            "--teacher.momentum"
        )
    return None


def _diagnose_head(rows: Rows, config: PretrainConfig) -> str | None:
    """Likewise for the targets of the DINO loss."""
    if term := config.loss.prototype:
        if _stayed(rows, "teacher_entropy", above=MAX_ENTROPY * math.log(term.prototypes)):
            return (
                f"the teacher's targets are uniform (entropy {rows[-1]['teacher_entropy']:.2f}, "
                f"and ln K is {math.log(term.prototypes):.2f}), so the student learns nothing. "
                "Lower --loss.prototype.teacher-temperature or --optim.head-lr"
            )
        if config.batch_size > 2 and _stayed(rows, "prototypes_used", below=MIN_PROTOTYPES):
            return (
                "the teacher gives every pair the same prototype. Lower "
                "--loss.prototype.centre-momentum, or raise --loss.prototype.teacher-temperature"
            )
    return None


def _stayed(rows: Rows, name: str, above: float = -math.inf, below: float = math.inf) -> bool:
    return all(name in row and above < row[name] < below for row in rows)
