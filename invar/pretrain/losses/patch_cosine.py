"""Dense feature distillation: each student patch matches the teacher's patch for the same place.

L = weighted mean over the patches i of 1 - cos(s_i, t_i)
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Share, settings
from invar.pretrain.losses.base import LossInputs, LossTerm, LossTermConfig, aligned_patches


@settings
class PatchDistillationLossConfig(LossTermConfig):
    """The settings of `PatchDistillationLoss`."""

    NEEDS_ALIGNED: ClassVar = True

    salience: Share = 1.0
    """The share of the weight that goes to patches by their distance from the teacher's median
    patch, which favors robots and objects over the table. 0 weighs all patches alike."""

    def build(self, name: str) -> LossTerm:
        return PatchDistillationLoss(self, name)


class PatchDistillationLoss(LossTerm):
    """The cosine distance between the student's and the teacher's patch tokens."""

    config: PatchDistillationLossConfig

    def forward(self, inputs: LossInputs) -> Tensor:
        losses = []
        for group in aligned_patches(inputs):
            teacher = group.in_window(group.teacher)
            distance = 1 - functional.cosine_similarity(group.student, teacher, dim=-1)
            losses.append((group.weights(self.config.salience) * distance).mean(dim=(1, 2)))  # (V,)
        return torch.cat(losses).mean()
