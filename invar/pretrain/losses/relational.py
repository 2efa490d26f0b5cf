"""Each student patch resembles the teacher's patches as the teacher's own patch there does.

Cosine alone is nearly met by what all of a frame's patches share. This term removes that, and
asks the student to pick its own place out from the others.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Positive, Share, settings
from invar.pretrain.losses.base import Step, Term, TermConfig, matched_patches


@settings
class Config(TermConfig):
    NEEDS_ALIGNED: ClassVar = True

    student_temperature: Positive = 0.07
    teacher_temperature: Positive = 0.05
    salience: Share = 1.0
    """As for the patch term."""

    def build(self, name: str) -> Term:
        return Relational(self)


class Relational(Term):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    def forward(self, step: Step) -> Tensor:
        config, losses = self.config, []
        for group in matched_patches(step, config.salience):
            student, teacher = _centred(group.student), _centred(group.teacher)
            wanted = group.at_window(teacher) @ teacher.mT / config.teacher_temperature
            found = student @ teacher.mT / config.student_temperature  # (V, B, n, N)
            losses.append(
                (group.weight * -(wanted.softmax(-1) * found.log_softmax(-1)).sum(-1)).mean(
                    dim=(1, 2)
                )
            )
        return torch.cat(losses).mean()


def _centred(patches: Tensor) -> Tensor:
    return functional.normalize(patches - patches.mean(dim=2, keepdim=True), dim=-1)
