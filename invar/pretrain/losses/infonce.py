"""A dense contrastive loss, InfoNCE, between two aligned student crops and in both directions.

    L = weighted mean over the positions i that both crops hold of
        -log(exp(cos(q_i, k_i) / temperature) / sum_j exp(cos(q_i, k_j) / temperature))

The queries q are one crop's patches, and the keys k the other's. Van den Oord et al. 2018,
"Representation Learning with Contrastive Predictive Coding".

The teacher tells flat neighbors apart by their position in its crop, which a student cannot know.
Here both sides learn, so they can agree on features that depend on the content alone.
"""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Positive, Share, settings
from invar.pretrain.losses.base import (
    AlignedPatches,
    LossInputs,
    LossTerm,
    LossTermConfig,
    aligned_patches,
)


@settings
class InfoNCELossConfig(LossTermConfig):
    """The settings of `InfoNCELoss`."""

    NEEDS_ALIGNED: ClassVar = True
    NEEDS_TWO_ALIGNED: ClassVar = True

    temperature: Positive = 0.05
    """The temperature of the softmax over the other crop's patches."""
    salience: Share = 1.0
    """The share of the weight that goes to patches by their distance from the teacher's median
    patch, which favors robots and objects over the table. 0 weighs all patches alike."""

    def build(self, name: str) -> LossTerm:
        return InfoNCELoss(self, name)


class InfoNCELoss(LossTerm):
    """InfoNCE on patches. The positive is the same position in the other crop."""

    config: InfoNCELossConfig

    def forward(self, inputs: LossInputs) -> Tensor:
        losses = []
        for first, second in pairwise(aligned_patches(inputs)):
            losses += [self._one_way(first, second), self._one_way(second, first)]
        return torch.stack(losses).mean()

    def _one_way(self, query: AlignedPatches, key: AlignedPatches) -> Tensor:
        queries = functional.normalize(query.student, dim=-1)
        keys = functional.normalize(key.student, dim=-1)
        log_probs = (queries @ keys.mT / self.config.temperature).log_softmax(-1)  # (V, B, n, m)
        weight = query.weights(self.config.salience)[..., None] * query.same_place(key)
        total = -(weight * log_probs).sum(dim=(2, 3))
        return (total / weight.sum(dim=(2, 3)).clamp(min=1e-6)).mean()
