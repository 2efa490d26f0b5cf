"""Two student windows give the same feature for the same place.

The teacher's features hold details, such as colour, that only a clean frame shows. A policy trained
on clean frames would come to rely on them, so this takes them out of the clean window too.
"""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Share, settings
from invar.pretrain.losses.base import Matched, Step, Term, TermConfig, matched_patches


@settings
class Config(TermConfig):
    NEEDS_ALIGNED: ClassVar = True
    NEEDS_TWO_WINDOWS: ClassVar = True

    salience: Share = 0.5
    """As for the patch term."""

    def build(self, name: str) -> Term:
        return Agreement(self)


class Agreement(Term):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    def forward(self, step: Step) -> Tensor:
        windows = pairwise(matched_patches(step, self.config.salience))
        return torch.stack([_distance(one, other) for one, other in windows]).mean()


def _distance(one: Matched, other: Matched) -> Tensor:
    """1 - cosine over the places that both hold, after each one's mean over them is taken out."""
    same = (one.place[..., None] == other.place[..., None, :]).float()  # (V, B, n, m)
    shared = same.sum(dim=3, keepdim=True)
    count = shared.sum(dim=2, keepdim=True).clamp(min=1)
    first, second = (
        patches - patches.sum(dim=2, keepdim=True) / count
        for patches in (shared * one.student, same @ other.student)
    )
    weight = one.weight * shared[..., 0]
    distance = 1 - functional.cosine_similarity(first, second, dim=-1)
    return ((weight * distance).sum(dim=2) / weight.sum(dim=2).clamp(min=1e-6)).mean()
