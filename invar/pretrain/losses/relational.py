"""Relational distillation: the student matches the teacher's similarities between patches.

    P_t[i] = softmax over j of cos(t_i, t_j) / teacher_temperature
    P_s[i] = softmax over j of cos(s_i, t_j) / student_temperature
    L = weighted mean over the patches i of -sum_j P_t[i, j] log P_s[i, j]

Each crop's mean patch is subtracted first. What all of a frame's patches share nearly satisfies a
plain cosine loss, and this term asks the student to pick its own place out from the others.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Positive, Share, settings
from invar.pretrain.losses.base import LossInputs, LossTerm, LossTermConfig, aligned_patches


@settings
class RelationalLossConfig(LossTermConfig):
    """The settings of `RelationalLoss`."""

    NEEDS_ALIGNED: ClassVar = True

    student_temperature: Positive = 0.07
    """The temperature of a student patch's softmax over the teacher's patches."""
    teacher_temperature: Positive = 0.05
    """The temperature of a teacher patch's softmax over the teacher's patches."""
    salience: Share = 1.0
    """The share of the weight that goes to patches by their distance from the teacher's median
    patch, which favors robots and objects over the table. 0 weighs all patches alike."""

    def build(self, name: str) -> LossTerm:
        return RelationalLoss(self, name)


class RelationalLoss(LossTerm):
    """Cross-entropy between two distributions over the teacher's patches, for each patch."""

    config: RelationalLossConfig

    def forward(self, inputs: LossInputs) -> Tensor:
        losses = []
        for group in aligned_patches(inputs):
            student = _center_and_normalize(group.student)
            teacher = _center_and_normalize(group.teacher)
            teacher_logits = group.in_window(teacher) @ teacher.mT / self.config.teacher_temperature
            student_logits = student @ teacher.mT / self.config.student_temperature  # (V, B, n, N)
            cross_entropy = -(teacher_logits.softmax(-1) * student_logits.log_softmax(-1)).sum(-1)
            losses.append((group.weights(self.config.salience) * cross_entropy).mean(dim=(1, 2)))
        return torch.cat(losses).mean()


def _center_and_normalize(patches: Tensor) -> Tensor:
    return functional.normalize(patches - patches.mean(dim=2, keepdim=True), dim=-1)
