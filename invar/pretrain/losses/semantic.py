"""Semantic distillation: robots stand out, objects keep their features, and scenery fades.

Each patch, scaled to unit length, is split into a code along fixed orthonormal axes and a
remainder. There is an axis for scenery, one for objects, and one for each section of an arm. Where
the simulator knows what a patch shows, L = 1 - cos(s, target), and a pure patch's target is

    scenery:  c[scenery]
    kind k:   a * (sqrt(1 - f) * c[k] + sqrt(f) * t) + sqrt(1 - a^2) * c[scenery]

where t is the teacher's remainder at unit length, a is the kind's amplitude, and f is its share of
the teacher's features. A mixed patch's squared lengths are means over its pixels.

An encoder for many scenes cannot know which objects matter. So a backdrop may keep an object's
amplitude, and an unlabeled photograph teaches only the direction of the remainder.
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

ROBOT_KINDS = [kind for kind in PartKind if kind > PartKind.OBJECT]
OBJECT_CODE_DIM = 3
ROBOT_CODE_DIM = len(ROBOT_KINDS) + 2
CENTROID_UNIT = 0.6  # A centroid this far from a patch's center takes half of its code.

SCENERY_WEIGHT = 0.25
ROBOT_WEIGHT = 0.375
OBJECT_WEIGHT = 0.6  # An object's amplitude is lower, and so are its errors.
UNLABELED_WEIGHT = 1.0


@settings
class SemanticLossConfig(LossTermConfig):
    """The settings of `SemanticLoss`."""

    NEEDS_ALIGNED: ClassVar = True
    NEEDS_MASKS: ClassVar = True

    robot_amplitude: Share = 0.85
    """How far a robot's patch turns away from the scenery's vector, as the sine of the angle."""
    object_amplitude: Share = 0.6
    """The same for an object's patch."""
    robot_features: Share = 0.5
    """The share of a robot's squared amplitude that keeps the teacher's features. The rest is a
    code for the section of the arm."""
    object_features: Share = 0.6
    """The same for an object. The rest is one code for all objects."""
    photo_amplitude: Share = 0.25
    """The same for an unlabeled photograph, and the most that a backdrop may keep. At 0 they are
    erased, with the objects in them."""

    def build(self, name: str) -> LossTerm:
        return SemanticLoss(self, name)


class SemanticLoss(LossTerm):
    """A cosine loss on patches, whose targets mean the same for every robot and object."""

    config: SemanticLossConfig

    def forward(self, inputs: LossInputs) -> Tensor:
        return torch.cat([self._loss(group) for group in aligned_patches(inputs)]).mean()

    def _loss(self, group: AlignedPatches) -> Tensor:
        """(V,): the mean over the batch for each crop of a group."""
        assert group.pixels is not None
        ids, has_backdrop = group.pixels
        axes = code_axes(group.student.shape[-1], ids.device)
        student = functional.normalize(group.student, dim=-1)
        teacher = functional.normalize(_without(group.in_window(group.teacher), axes), dim=-1)

        kinds = part_kinds(ids)
        # The root keeps an object that is smaller than a patch from fading away.
        objects = _coverage(kinds == PartKind.OBJECT).sqrt()
        robot = _coverage(kinds > PartKind.OBJECT)
        scenery = _coverage(ids == SCENERY)
        unlabeled = _coverage(ids == UNKNOWN)

        config = self.config
        object_power = config.object_amplitude**2 * objects
        robot_power = config.robot_amplitude**2 * robot
        kept = object_power * config.object_features + robot_power * config.robot_features
        kept = kept + config.photo_amplitude**2 * unlabeled
        codes = [
            (object_power * (1 - config.object_features)).sqrt() * _object_code(kinds),
            (robot_power * (1 - config.robot_features)).sqrt() * _robot_code(kinds),
        ]
        things = torch.cat(codes, dim=-1) @ axes[:-1] + kept.sqrt() * teacher
        behind = has_backdrop[..., None, None] * (scenery == 1)
        things = things + behind * self._faded(student.detach(), axes)
        rest = (1 - things.square().sum(dim=-1, keepdim=True)).clamp(min=0).sqrt()
        target = functional.normalize(things + rest * axes[-1], dim=-1)

        weights = (
            SCENERY_WEIGHT * area_weights(scenery)
            + ROBOT_WEIGHT * area_weights(robot)
            + OBJECT_WEIGHT * area_weights(objects)
            + UNLABELED_WEIGHT * area_weights(unlabeled)
        )
        return (weights * (1 - (student * target).sum(dim=-1))).sum(dim=2).mean(dim=1)

    def _faded(self, student: Tensor, axes: Tensor) -> Tensor:
        """The part of each patch that an object could explain, no longer than a photograph's."""
        kept = _without(student, axes[OBJECT_CODE_DIM:])
        length = torch.linalg.vector_norm(kept, dim=-1, keepdim=True)
        return kept * (self.config.photo_amplitude / length.clamp(min=1e-6)).clamp(max=1)


def _object_code(kinds: Tensor) -> Tensor:
    """(..., OBJECT_CODE_DIM) of unit length: that there is an object, and where in the patch."""
    centroid = _centroid(kinds == PartKind.OBJECT)
    return functional.normalize(functional.pad(centroid, (1, 0), value=CENTROID_UNIT), dim=-1)


def _robot_code(kinds: Tensor) -> Tensor:
    """(..., ROBOT_CODE_DIM) of unit length: the sections in the patch, and where they lie."""
    shares = torch.cat([_coverage(kinds == kind) for kind in ROBOT_KINDS], dim=-1)
    sections = CENTROID_UNIT * functional.normalize(shares.sqrt(), dim=-1)
    centroid = _centroid(kinds > PartKind.OBJECT)
    return functional.normalize(torch.cat([sections, centroid], dim=-1), dim=-1)


def _coverage(mask: Tensor) -> Tensor:
    return mask.float().mean(dim=-1, keepdim=True)


def _centroid(mask: Tensor) -> Tensor:
    """(..., 2): the mean x and y of a square grid of samples, with the patch's edges at ±1."""
    side = math.isqrt(mask.shape[-1])
    ramp = (2 * torch.arange(side, device=mask.device) + 1) / side - 1
    positions = torch.cartesian_prod(ramp, ramp).flip(1)
    return mask.float() @ positions / mask.sum(dim=-1, keepdim=True).clamp(min=1)


def _without(patches: Tensor, axes: Tensor) -> Tensor:
    return patches - patches @ axes.T @ axes


@functools.cache
def code_axes(dim: int, device: torch.device) -> Tensor:
    """Orthonormal rows for the object's code, the robot's and scenery, the same in every run."""
    count = OBJECT_CODE_DIM + ROBOT_CODE_DIM + 1
    vectors = torch.randn(dim, count, generator=torch.Generator().manual_seed(0))
    return torch.linalg.qr(vectors).Q.T.to(device)
