"""The main rank's view of a run from outside: a plain copy of the ViT, on fixed frames."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invar.corpus.sample import centre_square
from invar.encoder import Encoder
from invar.encoder.vit import Features
from invar.pretrain.adapters import plain_vit_state
from invar.pretrain.config import PretrainConfig
from invar.pretrain.data.sources import Data
from invar.pretrain.data.stream import Stream
from invar.pretrain.engine import Engine
from invar.pretrain.health import feature_health
from invar.pretrain.network import computing
from invar.pretrain.validation import Validation
from invar.progress import console

FRAMES, PATCHES_A_SIDE = 8, 8  # for the health of the features, which is read at every line


class Monitor:
    def __init__(self, config: PretrainConfig, backbone: Any, data: Data, engine: Engine) -> None:
        self.device, self.bf16 = engine.device, engine.bf16
        self.encoder = Encoder(copy.deepcopy(backbone)).to(self.device)
        side = PATCHES_A_SIDE * self.encoder.patch_size
        frames = Stream(data.corpora, seed=0).first(
            FRAMES, lambda s: centre_square(s.clean(), side)
        )
        self.frames = torch.from_numpy(np.array(frames)).to(self.device)
        self.backbone_features = self._features()

        self.validation = Validation(data, config.validation, self.encoder.patch_size, self.device)
        self.backbone_scores = self._scores()
        choices = config.validation.select_by, "patch_matching"
        self.select_by = next((name for name in choices if name in self.backbone_scores), None)
        if self.select_by is None:
            console.print("Nothing is validated, so the last checkpoint will count as the best.")
        elif self.select_by != config.validation.select_by:
            console.print(
                "Too few pairs have actions, so patch matching picks the best checkpoint."
            )

    def health(self, weights: dict[str, Tensor]) -> dict[str, float]:
        self.encoder.vit.load_state_dict(plain_vit_state(weights))
        return feature_health(self._features(), self.backbone_features)

    def validate(self, weights: dict[str, Tensor]) -> dict[str, float]:
        self.encoder.vit.load_state_dict(plain_vit_state(weights))
        scores = {f"val/{name}": score for name, score in self._scores().items()}
        return scores | {f"val_backbone/{name}": s for name, s in self.backbone_scores.items()}

    def _features(self) -> Features:
        with computing(self.device, bf16=False):  # rounding would pass for rank, and for drift
            return self.encoder(self.frames)

    def _scores(self) -> dict[str, float]:
        return self.validation(self._encode)

    def _encode(self, frames: Tensor) -> Features:
        with computing(self.device, self.bf16):
            return self.encoder(frames)
