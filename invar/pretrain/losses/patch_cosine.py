"""Each student patch points the way of the teacher's patch for the same place."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Share, settings
from invar.pretrain.losses.base import Step, Term, TermConfig, matched_patches


@settings
class Config(TermConfig):
    NEEDS_ALIGNED: ClassVar = True

    salience: Share = 1.0
    """0 weighs all patches alike. 1 weighs each by how much it stands out to the teacher."""

    def build(self, name: str) -> Term:
        return PatchCosine(self)


class PatchCosine(Term):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    def forward(self, step: Step) -> Tensor:
        losses = []
        for group in matched_patches(step, self.config.salience):
            cosine = functional.cosine_similarity(
                group.student, group.at_window(group.teacher), dim=-1
            )
            losses.append((group.weight * (1 - cosine)).mean(dim=(1, 2)))  # (V,)
        return torch.cat(losses).mean()
