"""Collapse metrics and validation, on an unwrapped copy of the ViT."""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invar._utils.progress import console
from invar.data.shards.sample import Sample, center_square
from invar.encoder import Encoder
from invar.encoder.acceleration import autocast
from invar.encoder.lora import merge_lora_state
from invar.encoder.vit import Backbone, Features
from invar.eval.models import EvalModel
from invar.eval.transfer.config import QUICK_TRANSFER
from invar.eval.transfer.evaluate import HEADLINE_METRICS, measure, twin_warnings
from invar.eval.transfer.views import load_twin_views
from invar.pretrain import diagnostics
from invar.pretrain.checkpoints import State
from invar.pretrain.distributed.engine import Engine
from invar.pretrain.loader.masks import SCENERY, crop_square_mask, part_ids
from invar.pretrain.loader.sources import TrainingData
from invar.pretrain.loader.stream import SampleStream
from invar.pretrain.validation import Validator

HEALTH_FRAMES = 8  # They are few and small, since every log record measures them.
HEALTH_PATCHES_PER_SIDE = 8


class TrainingMonitor:
    """The main rank's measurements of the features' health and of the validation metrics."""

    def __init__(self, backbone: Backbone, data: TrainingData, engine: Engine) -> None:
        self.engine = engine
        self.encoder = Encoder(copy.deepcopy(backbone.vit)).to(engine.device)
        patch_size = self.encoder.patch_size
        side = HEALTH_PATCHES_PER_SIDE * patch_size
        samples, _ = SampleStream(data.corpora, seed=0).first(
            HEALTH_FRAMES,
            lambda sample: (center_square(sample.clean(), side), _foreground(sample, side)),
        )
        frames = [frame for frame, _ in samples]
        self.frames = torch.from_numpy(np.array(frames)).to(engine.device)
        masks = torch.from_numpy(np.array([mask for _, mask in samples])).to(engine.device)
        self.foreground = functional.avg_pool2d(masks.float(), patch_size)
        self.backbone_features = self._features()

        self.validator = Validator(data, engine.config.validation, patch_size, engine.device)
        trained_on = backbone.real_episodes.union(data.real_episodes, data.training_hashes())
        self.twin_views = load_twin_views(data.twins, QUICK_TRANSFER, patch_size, trained_on)
        for warning in twin_warnings(self.twin_views):
            console.print(f"Warning: {warning}")
        self.backbone_scores = self._validate()

        self.picks_last = engine.config.validation.select_by == "last"
        self.main_metric = engine.config.validation.main_metric(self.backbone_scores)
        if not self.main_metric:
            console.print("Nothing is validated, so the last checkpoint will count as the best.")
        elif self.main_metric != engine.config.validation.select_by and not self.picks_last:
            console.print(
                "Too few pairs have actions, so patch matching picks the best checkpoint."
            )

    def measure(
        self, step: int, weights: State, validate: bool
    ) -> tuple[dict[str, float], float | None]:
        """Returns the metrics to log, and any score that ranks the checkpoint (more is better)."""
        self.encoder.vit.load_state_dict(merge_lora_state(weights["student"]))
        features = self._features()
        metrics = diagnostics.feature_health(features, self.backbone_features)
        if 0 < self.foreground.mean() < 1:
            metrics["foreground_separation_kept"] = diagnostics.separation_kept(
                features, self.backbone_features, self.foreground
            )
        diagnostics.check_finite(metrics, step, self.engine.bf16)
        name = self.main_metric
        if not (validate and name):
            return metrics, None
        exported = weights[self.engine.config.exported_network]
        self.encoder.vit.load_state_dict(merge_lora_state(exported))
        scores = self._validate()
        metrics |= {f"val/{key}": value for key, value in scores.items()}
        metrics |= {f"val_backbone/{key}": value for key, value in self.backbone_scores.items()}
        baseline = self.backbone_scores[name]
        console.print(f"Step {step}: {name} {scores[name]:.3f} (backbone {baseline:.3f})")
        score = -scores[name] if name == "relative_error" else scores[name]
        return metrics, None if self.picks_last else score

    def _features(self) -> Features:
        # bf16 rounding noise would inflate the rank and the drift.
        with autocast(self.engine.device, bf16=False):
            return self.encoder(self.frames)

    def _validate(self) -> dict[str, float]:
        scores = self.validator(self._encode)
        if self.twin_views:
            model = EvalModel("student", "", self.encoder)
            pooled = measure(model, self.twin_views, QUICK_TRANSFER.seeds, cached=False).pooled
            values = {name: float(pooled[name][0]) for name in HEADLINE_METRICS}
            scores |= {name: value for name, value in values.items() if np.isfinite(value)}
        return scores

    def _encode(self, frames: Tensor) -> Features:
        with autocast(self.engine.device, self.engine.bf16):
            return self.encoder(frames)


def _foreground(sample: Sample, side: int) -> np.ndarray:
    """(side, side) bool. As in the loss, a sample with no mask is foreground all over."""
    ids = part_ids(sample)
    if ids is None:
        return np.ones((side, side), bool)
    return crop_square_mask(ids, side, 0.5) > SCENERY
