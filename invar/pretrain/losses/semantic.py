"""Semantic distillation: a few directions of a patch say what it shows, and the rest keep DINO's.

Each patch, scaled to unit length, is split into a code z along fixed orthonormal directions and a
remainder r. With y as the code that the simulator's mask gives, and t as the teacher's remainder,

    L = weighted mean over the patches of |z - y|^2 + (|r| - sqrt(1 - |y|^2))^2 + 1 - cos(r, t)

The code means the same for every robot and object, so it carries over to ones that were never
rendered. Each part of the loss counts only where its target is known: a backdrop may show objects,
so it teaches only that it is no robot, and an unlabeled photograph teaches only the remainder.
"""

import functools
import math
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Share, settings
from invar.pretrain.loader.masks import SCENERY, UNKNOWN, PartKind, part_kinds
from invar.pretrain.losses.base import (
    AlignedPatches,
    LossInputs,
    LossTerm,
    LossTermConfig,
    aligned_patches,
    area_weights,
)

SECTIONS = (
    *(PartKind.FINGER, PartKind.HAND, PartKind.WRIST),
    *(PartKind.FOREARM, PartKind.UPPER_ARM, PartKind.BASE),
)
# The code's entries are scenery, then an object's place and color, and then the robot's.
FIRST_ROBOT_ENTRY = 7
CODE_DIM = FIRST_ROBOT_ENTRY + 5 + len(SECTIONS)
OBJECT_LENGTH = 0.7  # of an object's entry, where a robot's is 1
SCENERY_SHARE = 0.25  # of each crop's weight, however much scenery there is


@settings
class SemanticLossConfig(LossTermConfig):
    """The settings of `SemanticLoss`."""

    NEEDS_ALIGNED: ClassVar = True
    NEEDS_MASKS: ClassVar = True

    features: Share = 0.5
    """The share of a robot's or an object's patch, by squared length, that keeps the teacher's
    features. The rest is its code."""
    backdrop_scenery: Share = 0.0
    """How strongly a pasted backdrop is taught to be scenery, with the objects in it. At 0 it is
    only taught not to be a robot."""

    def build(self, name: str) -> LossTerm:
        return SemanticLoss(self, name)


class SemanticLoss(LossTerm):
    """A regression of each patch's code, and a cosine loss on the rest of it."""

    config: SemanticLossConfig

    def forward(self, inputs: LossInputs) -> Tensor:
        return torch.cat([self._loss(group) for group in aligned_patches(inputs)]).mean()

    def _loss(self, group: AlignedPatches) -> Tensor:
        """(V,): the mean over the batch for each crop of a group."""
        assert group.pixels is not None
        ids, colors, has_backdrop = group.pixels
        axes = code_axes(group.student.shape[-1], ids.device)
        student = functional.normalize(group.student, dim=-1)
        teacher = group.in_window(group.teacher)
        code = student @ axes.T
        remainder = student - code @ axes
        teacher = teacher - teacher @ axes.T @ axes
        feature_errors = 1 - functional.cosine_similarity(remainder, teacher, dim=-1)

        target = target_codes(ids, colors, self.config.features)
        errors = (code - target).square()
        # The code's error alone barely grows with a short remainder, and would leave halos.
        length = (1 - target.square().sum(dim=-1)).clamp(min=0).sqrt()
        length_errors = (torch.linalg.vector_norm(remainder, dim=-1) - length).square()
        robot_errors = errors[..., FIRST_ROBOT_ENTRY:].sum(dim=-1)
        other_errors = errors[..., :FIRST_ROBOT_ENTRY].sum(dim=-1) + length_errors
        trust = torch.where(has_backdrop, self.config.backdrop_scenery, 1.0)[..., None]

        on_scenery = area_weights(ids == SCENERY) * (robot_errors + trust * other_errors)
        on_parts = area_weights(ids > UNKNOWN) * (robot_errors + other_errors + feature_errors)
        unlabeled = area_weights(ids == UNKNOWN) * feature_errors
        return (on_parts.lerp(on_scenery, SCENERY_SHARE) + unlabeled).sum(dim=2).mean(dim=1)


def target_codes(ids: Tensor, colors: Tensor, features: float) -> Tensor:
    """(..., CODE_DIM), from the part ids (..., samples) and colors (..., samples, 3) of patches."""
    kinds = part_kinds(ids)
    ramp = torch.arange(math.isqrt(ids.shape[-1]), device=ids.device)
    offsets = (2 * torch.cartesian_prod(ramp, ramp).flip(1) + 1) / len(ramp) - 1  # x and y

    def presence(mask: Tensor, values: Tensor | None = None) -> Tensor:
        """The root of the mask's coverage, which keeps thin parts strong, or that times a mean."""
        coverage = mask.float().mean(dim=-1, keepdim=True)
        if values is None:
            return coverage.sqrt()
        return (mask[..., None] * values).mean(dim=-2) / coverage.sqrt().clamp(min=1e-6)

    is_object = kinds == PartKind.OBJECT
    is_robot = kinds > PartKind.OBJECT
    is_gripper = (kinds == PartKind.FINGER) | (kinds == PartKind.HAND)
    entries = [
        OBJECT_LENGTH * presence(is_object),
        presence(is_object, offsets),
        presence(is_object, _opponent_colors(colors)),
        presence(is_robot),
        presence(is_robot, offsets),
        presence(is_gripper, offsets),
        *(presence(kinds == section) for section in SECTIONS),
    ]
    foreground = (ids > SCENERY).float().mean(dim=-1, keepdim=True)
    length = ((1 - features) * foreground).sqrt()
    parts = length * functional.normalize(torch.cat(entries, dim=-1), dim=-1)
    return torch.cat([(1 - foreground).sqrt(), parts], dim=-1)


def _opponent_colors(colors: Tensor) -> Tensor:
    """Red-green, yellow-blue, and a smaller entry for brightness, which lighting changes most."""
    red, green, blue = (colors - 0.5).unbind(dim=-1)
    return torch.stack([red - green, (red + green) / 2 - blue, (red + green + blue) / 4], dim=-1)


@functools.cache
def code_axes(dim: int, device: torch.device) -> Tensor:
    """(CODE_DIM, dim): orthonormal rows, the same on every rank and in every run."""
    vectors = torch.randn(dim, CODE_DIM, generator=torch.Generator().manual_seed(0))
    return torch.linalg.qr(vectors).Q.T.to(device)
