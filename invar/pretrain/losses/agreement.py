"""A consistency loss between two aligned student crops, with no teacher target.

    L = weighted mean over the positions i that both crops hold of
        1 - cos(s_i - mean(s), s'_i - mean(s'))

The teacher's features hold details, such as color, that only a clean frame shows. A policy trained
on clean frames would come to rely on them. With one clean and one randomized crop, this term
takes them out of the clean crop too.
"""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Share, settings
from invar.pretrain.losses.base import (
    AlignedPatches,
    LossInputs,
    LossTerm,
    LossTermConfig,
    aligned_patches,
)


@settings
class AgreementLossConfig(LossTermConfig):
    """The settings of `AgreementLoss`."""

    NEEDS_ALIGNED: ClassVar = True
    NEEDS_TWO_ALIGNED: ClassVar = True

    salience: Share = 0.5
    """The share of the weight that goes to patches by their distance from the teacher's median
    patch, which favors robots and objects over the table. 0 weighs all patches alike."""

    def build(self, name: str) -> LossTerm:
        return AgreementLoss(self, name)


class AgreementLoss(LossTerm):
    """The cosine distance between two aligned crops' centered features of the same positions."""

    config: AgreementLossConfig

    def forward(self, inputs: LossInputs) -> Tensor:
        pairs = pairwise(aligned_patches(inputs))
        return torch.stack([self._distance(first, second) for first, second in pairs]).mean()

    def _distance(self, first: AlignedPatches, second: AlignedPatches) -> Tensor:
        same_place = first.same_place(second).float()  # (V, B, n, m)
        is_shared = same_place.sum(dim=3, keepdim=True)
        count = is_shared.sum(dim=2, keepdim=True).clamp(min=1)
        shared_patches = (is_shared * first.student, same_place @ second.student)
        left, right = (x - x.sum(dim=2, keepdim=True) / count for x in shared_patches)
        weight = first.weights(self.config.salience) * is_shared[..., 0]
        distance = 1 - functional.cosine_similarity(left, right, dim=-1)
        return ((weight * distance).sum(dim=2) / weight.sum(dim=2).clamp(min=1e-6)).mean()
