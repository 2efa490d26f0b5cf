"""The main rank's view of a run from outside: a plain copy of the ViT, on fixed frames."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invar._utils.progress import console
from invar.data.shards.sample import centre_square
from invar.encoder import Encoder
from invar.encoder.acceleration import autocast
from invar.encoder.lora import merged_vit_state
from invar.encoder.vit import Backbone, Features
from invar.eval.models import EvalModel
from invar.eval.transfer.config import QUICK_TRANSFER
from invar.eval.transfer.evaluate import HEADLINE_FIGURES, measure, twin_warnings
from invar.eval.transfer.views import load_views
from invar.pretrain import diagnostics
from invar.pretrain.checkpoints import State
from invar.pretrain.distributed.engine import Engine
from invar.pretrain.loader.sources import TrainingData
from invar.pretrain.loader.stream import SampleStream
from invar.pretrain.logger import MetricsLogger
from invar.pretrain.validation import Validation

FRAMES, PATCHES_A_SIDE = 8, 8  # for the health of the features, which is read at every line


class TrainingMonitor:
    def __init__(
        self, backbone: Backbone, data: TrainingData, engine: Engine, log: MetricsLogger
    ) -> None:
        self.config = config = engine.config
        self.device, self.bf16, self.log, self.note = engine.device, engine.bf16, log, ""
        self.encoder = Encoder(copy.deepcopy(backbone.vit)).to(self.device)
        side = PATCHES_A_SIDE * self.encoder.patch_size
        frames = SampleStream(data.corpora, seed=0).first(
            FRAMES, lambda s: centre_square(s.clean(), side)
        )
        self.frames = torch.from_numpy(np.array(frames)).to(self.device)
        self.backbone_features = self._features()

        self.validation = Validation(data, config.validation, self.encoder.patch_size, self.device)
        trained_on = backbone.real_episodes.union(data.real_episodes)
        self.twin_views = load_views(
            data.twins, QUICK_TRANSFER, self.encoder.patch_size, trained_on
        )
        for warning in twin_warnings(self.twin_views):
            console.print(f"Warning: {warning}")
        self.backbone_scores = self._scores()
        self.picks_last = config.validation.select_by == "last"
        shown = "relative_error" if self.picks_last else config.validation.select_by
        choices = shown, "patch_matching"
        self.select_by = next((name for name in choices if name in self.backbone_scores), None)
        if self.select_by is None:
            console.print("Nothing is validated, so the last checkpoint will count as the best.")
        elif self.select_by != shown and not self.picks_last:
            console.print(
                "Too few pairs have actions, so patch matching picks the best checkpoint."
            )

    def examine(self, row: dict[str, Any], weights: State, validate: bool) -> float | None:
        """Complete a line of the log, and write it. Returns any score, of which more is better."""
        self.encoder.vit.load_state_dict(merged_vit_state(weights["student"]))
        figures = diagnostics.feature_health(self._features(), self.backbone_features)
        diagnostics.check_finite(figures, row["step"], self.bf16)
        score = None
        if validate and (name := self.select_by):
            self.encoder.vit.load_state_dict(merged_vit_state(weights[self.config.exported]))
            scores, before = self._scores(), self.backbone_scores
            figures |= {f"val/{read}": value for read, value in scores.items()}
            figures |= {f"val_backbone/{read}": value for read, value in before.items()}
            console.print(
                f"Step {row['step']}: {name} {scores[name]:.3f} (backbone {before[name]:.3f})"
            )
            if not self.picks_last:
                score = -scores[name] if name == "relative_error" else scores[name]
        self.log.write(row | figures)
        self.note = f"loss {row['loss']:.3f}"
        diagnostics.check_collapse(list(self.log.recent), self.config)
        return score

    def _features(self) -> Features:
        with autocast(self.device, bf16=False):  # rounding would pass for rank, and for drift
            return self.encoder(self.frames)

    def _scores(self) -> dict[str, float]:
        scores = self.validation(self._encode)
        if self.twin_views:
            subject = EvalModel("student", "", self.encoder)
            pooled = measure(subject, self.twin_views, QUICK_TRANSFER.seeds, cached=False).pooled
            values = {name: float(pooled[name][0]) for name in HEADLINE_FIGURES}
            scores |= {name: value for name, value in values.items() if np.isfinite(value)}
        return scores

    def _encode(self, frames: Tensor) -> Features:
        with autocast(self.device, self.bf16):
            return self.encoder(frames)
