"""The cosines among the student's patches stay those among the teacher's: Gram anchoring."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import settings
from invar.pretrain.losses.term import Step, Term, TermConfig, matched_patches


@settings
class Config(TermConfig):
    NEEDS_ALIGNED: ClassVar = True

    def build(self, name: str) -> Term:
        return Gram()


class Gram(Term):
    def forward(self, step: Step) -> Tensor:
        losses = []
        for group in matched_patches(step, salience=0):
            difference = _cosines(group.student) - _cosines(group.at_window(group.teacher))
            losses.append(difference.square().mean(dim=(1, 2, 3)))
        return torch.cat(losses).mean()


def _cosines(patches: Tensor) -> Tensor:
    directions = functional.normalize(patches, dim=-1)
    return directions @ directions.mT
