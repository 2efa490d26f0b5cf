"""A patch of one student window picks out its own place in the next window, and the reverse.

The teacher tells flat neighbours apart by their position in its crop, which a student cannot know.
Here both sides learn, so they can agree on features that depend on the content alone.
"""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Positive, Share, settings
from invar.pretrain.losses.base import Matched, Step, Term, TermConfig, matched_patches


@settings
class Config(TermConfig):
    NEEDS_ALIGNED: ClassVar = True
    NEEDS_TWO_WINDOWS: ClassVar = True

    temperature: Positive = 0.05
    salience: Share = 1.0
    """As for the patch term."""

    def build(self, name: str) -> Term:
        return Contrast(self)


class Contrast(Term):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    def forward(self, step: Step) -> Tensor:
        losses = []
        for one, other in pairwise(matched_patches(step, self.config.salience)):
            losses += [self._search(one, other), self._search(other, one)]
        return torch.stack(losses).mean()

    def _search(self, query: Matched, target: Matched) -> Tensor:
        queries, keys = (functional.normalize(each.student, dim=-1) for each in (query, target))
        guess = (queries @ keys.mT / self.config.temperature).log_softmax(-1)  # (V, B, n, m)
        weight = query.weight[..., None] * (query.place[..., None] == target.place[..., None, :])
        return (-(weight * guess).sum(dim=(2, 3)) / weight.sum(dim=(2, 3)).clamp(min=1e-6)).mean()
