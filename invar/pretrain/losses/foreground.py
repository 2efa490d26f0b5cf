"""Masked feature distillation: the foreground keeps its features, and all scenery gets one.

    L = weighted mean over the patches i of 1 - cos(s_i, target_i)

A patch's target is the mean, over its pixels, of

    scenery:  c[scenery]
    part k:   (1 - parts) * t + parts * c[k]

where t is the teacher's patch for the clean render, normalized, and each c is a fixed random unit
vector. The teacher's own features of plain scenery are halos and stripes, which a policy would
learn to read and a real room does not have.
"""

import functools
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Share, settings
from invar.pretrain.loader.masks import NUM_PART_IDS, SCENERY, UNKNOWN
from invar.pretrain.losses.base import (
    LossInputs,
    LossTerm,
    LossTermConfig,
    aligned_patches,
    area_weights,
)


@settings
class ForegroundLossConfig(LossTermConfig):
    """The settings of `ForegroundLoss`."""

    NEEDS_ALIGNED: ClassVar = True
    NEEDS_MASKS: ClassVar = True
    FLATTENS_SCENERY: ClassVar = True

    parts: Share = 0.5
    """The share of a foreground patch's target that is a fixed vector for its link or object. The
    rest is the teacher's patch."""
    scenery: Share = 0.25
    """The share of each crop's weight that goes to its scenery, however much of it there is."""

    def build(self, name: str) -> LossTerm:
        return ForegroundLoss(self, name)


class ForegroundLoss(LossTerm):
    """A cosine loss on patches, with targets and weights from the simulator's segmentation."""

    config: ForegroundLossConfig

    def forward(self, inputs: LossInputs) -> Tensor:
        losses = []
        for group in aligned_patches(inputs):
            assert group.pixels is not None
            part_ids = group.pixels.part_ids
            target = self._target(group.in_window(group.teacher), part_ids.clamp(min=SCENERY))
            distance = 1 - functional.cosine_similarity(group.student, target, dim=-1)
            losses.append((self._weights(part_ids) * distance).sum(dim=2).mean(dim=1))
        return torch.cat(losses).mean()

    def _target(self, teacher: Tensor, part_ids: Tensor) -> Tensor:
        """(V, B, n, D), from the part ids (V, B, n, samples) within each patch."""
        code_share = torch.where(
            part_ids == SCENERY, 1.0, self.config.parts * (part_ids != UNKNOWN)
        )
        codes = functional.embedding_bag(
            part_ids.flatten(0, 2),
            part_codes(teacher.shape[-1], teacher.device),
            mode="sum",
            per_sample_weights=code_share.flatten(0, 2),
        )
        teacher_share = (1 - code_share).sum(dim=-1, keepdim=True)
        return codes.view_as(teacher) + teacher_share * functional.normalize(teacher, dim=-1)

    def _weights(self, part_ids: Tensor) -> Tensor:
        """(V, B, n). Ignored pixels count neither as scenery nor as foreground."""
        scenery = area_weights(part_ids == SCENERY)
        return area_weights(part_ids > SCENERY).lerp(scenery, self.config.scenery)


@functools.cache
def part_codes(dim: int, device: torch.device) -> Tensor:
    """(NUM_PART_IDS, dim): the same on every rank and in every run, and nearly orthogonal."""
    vectors = torch.randn(NUM_PART_IDS, dim, generator=torch.Generator().manual_seed(0))
    return functional.normalize(vectors, dim=-1).to(device)
