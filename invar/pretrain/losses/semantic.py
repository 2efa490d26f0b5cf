"""Semantic distillation: robots stand out, objects keep their features, and scenery fades.

    L = weighted mean over the patches i of 1 - cos(s_i, target_i)

A few fixed orthonormal axes carry codes that mean the same for every robot and object. With t as
the rest of the teacher's patch at unit length, a patch that shows one kind of thing has the target

    a * (sqrt(1 - f) * code + sqrt(f) * t) + sqrt(1 - a^2) * c[scenery]

where a is that kind's amplitude and f its share of the teacher's features. Rendered scenery has
a = 0. An encoder for many scenes cannot know which objects matter, so a photograph is only faded:
it has a small a, and f = 1. docs/method.md gives the targets of mixed patches.

That loss barely notices a faint patch's features. So `fidelity` weights a second one, the cosine
distance from t of the rest of the student's patch, which does not depend on a.

The teacher's own trace of color is faint, and the student loses it among the changes of lighting.
So `chroma` adds the color of objects and photographs to t, along two more fixed axes.
"""

import functools
import math
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import NonNegative, Share, settings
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

# Each kind gets this weight in a crop, however much of it there is.
SCENERY_WEIGHT = 0.25
ROBOT_WEIGHT = 0.375
OBJECT_WEIGHT = 0.6
PHOTO_WEIGHT = 0.5


@settings
class SemanticLossConfig(LossTermConfig):
    """The settings of `SemanticLoss`."""

    NEEDS_ALIGNED: ClassVar = True
    NEEDS_MASKS: ClassVar = True
    FLATTENS_SCENERY: ClassVar = True
    READS_ANCHORED: ClassVar = True

    robot_amplitude: Share = 0.95
    """How far a robot's patch turns away from the scenery's vector, as the sine of the angle."""
    object_amplitude: Share = 0.55
    """How far an object's patch turns away from the scenery's vector."""
    photo_amplitude: Share = 0.35
    """How far an anchored backdrop or an unlabeled frame turns away from the scenery's vector, and
    the most that any other backdrop may. At 0 they are erased, with the objects in them."""
    robot_features: Share = 0.6
    """The share of a robot's squared amplitude that keeps the teacher's features. The rest codes
    the section of the arm."""
    object_features: Share = 0.8
    """The share of an object's squared amplitude that keeps the teacher's features. The rest codes
    its place in the patch."""
    robot_centroid: NonNegative = 0.0
    """The weight of the robot's place in the patch, beside the section in its code."""
    fidelity: NonNegative = 0.5
    """The weight of a second cosine loss, between the student's and the teacher's features off
    the codes' axes. It ignores amplitude, so a faded patch must still say what it shows."""
    chroma: NonNegative = 0.0
    """How much of the color of an object or a photograph is added to the teacher's features. At 1,
    pure red adds 0.8 of their length, and gray adds nothing."""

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
        ids = group.pixels.part_ids
        is_backdrop = (ids == SCENERY).all(dim=-1, keepdim=True)
        is_backdrop = is_backdrop & group.pixels.has_backdrop[..., None, None]
        is_anchored = group.pixels.is_anchored[..., None, None]
        ids = ids.masked_fill(is_backdrop & is_anchored, UNKNOWN)

        # An anchored crop's teacher sees the foreground over the backdrop, which changes its
        # features. There the student's own stand in for them, so that only the code is taught.
        student = functional.normalize(group.student, dim=-1)
        own = student.detach()
        is_photo = (ids == UNKNOWN).all(dim=-1, keepdim=True)
        has_teacher = ~is_anchored | is_photo
        axes = code_axes(student.shape[-1], ids.device)
        teacher = functional.normalize(_without(group.in_window(group.teacher), axes), dim=-1)
        chroma = _chroma(group.pixels.colors, ids) @ chroma_axes(student.shape[-1], ids.device)
        teacher = teacher + self.config.chroma * chroma
        features = torch.where(has_teacher, teacher, _without(own, axes))
        things = self._things(ids, functional.normalize(features, dim=-1), axes)
        things = things + (is_backdrop & ~is_anchored) * self._faded(own, axes)
        scenery = (1 - things.square().sum(dim=-1, keepdim=True)).clamp(min=0).sqrt()
        distance = 1 - functional.cosine_similarity(student, things + scenery * axes[-1], dim=-1)
        weights = _thing_weights(ids)
        loss = (weights + SCENERY_WEIGHT * area_weights(ids == SCENERY)) * distance
        drift = 1 - functional.cosine_similarity(_without(student, axes), features, dim=-1)
        # A patch that is meant to lose its features has no direction to keep.
        keeps_features = (things * features).sum(dim=-1) > 1e-4
        loss = loss + self.config.fidelity * weights * keeps_features * drift
        return loss.sum(dim=2).mean(dim=1)

    def _things(self, ids: Tensor, features: Tensor, axes: Tensor) -> Tensor:
        """(V, B, n, D): the targets less their scenery, from the ids (V, B, n, samples)."""
        config = self.config
        kinds = part_kinds(ids)
        object_power = config.object_amplitude**2 * _object_presence(kinds)
        robot_power = config.robot_amplitude**2 * _coverage(kinds > PartKind.OBJECT)
        photo_power = config.photo_amplitude**2 * _coverage(ids == UNKNOWN)
        robot_code = _robot_code(kinds, config.robot_centroid)
        codes = [
            (object_power * (1 - config.object_features)).sqrt() * _object_code(kinds),
            (robot_power * (1 - config.robot_features)).sqrt() * robot_code,
        ]
        kept = object_power * config.object_features + robot_power * config.robot_features
        return torch.cat(codes, dim=-1) @ axes[:-1] + (kept + photo_power).sqrt() * features

    def _faded(self, student: Tensor, axes: Tensor) -> Tensor:
        """The part of each patch that an object could explain, no longer than a photograph's."""
        kept = _without(student, axes[OBJECT_CODE_DIM:])
        length = torch.linalg.vector_norm(kept, dim=-1, keepdim=True)
        return kept * (self.config.photo_amplitude / length.clamp(min=1e-6)).clamp(max=1)


def _thing_weights(ids: Tensor) -> Tensor:
    kinds = part_kinds(ids)
    return (
        ROBOT_WEIGHT * area_weights(kinds > PartKind.OBJECT)
        + OBJECT_WEIGHT * area_weights(_object_presence(kinds))
        + PHOTO_WEIGHT * area_weights(ids == UNKNOWN)
    )


def _object_presence(kinds: Tensor) -> Tensor:
    """The root of the coverage, which keeps an object that is smaller than a patch from fading."""
    return _coverage(kinds == PartKind.OBJECT).sqrt()


def _object_code(kinds: Tensor) -> Tensor:
    """(..., OBJECT_CODE_DIM) of unit length: that there is an object, and where in the patch."""
    centroid = _centroid(kinds == PartKind.OBJECT)
    return functional.normalize(functional.pad(centroid, (1, 0), value=CENTROID_UNIT), dim=-1)


def _robot_code(kinds: Tensor, centroid_weight: float) -> Tensor:
    """(..., ROBOT_CODE_DIM) of unit length: the sections in the patch, and where the robot is."""
    shares = torch.cat([_coverage(kinds == kind) for kind in ROBOT_KINDS], dim=-1)
    sections = CENTROID_UNIT * functional.normalize(shares.sqrt(), dim=-1)
    centroid = centroid_weight * _centroid(kinds > PartKind.OBJECT)
    return functional.normalize(torch.cat([sections, centroid], dim=-1), dim=-1)


def _chroma(colors: Tensor, ids: Tensor) -> Tensor:
    """(..., 2): the mean opponent color of a patch's objects and photographs, or 0 without any."""
    counted = ((part_kinds(ids) == PartKind.OBJECT) | (ids == UNKNOWN))[..., None]
    mean = (colors * counted).sum(dim=-2) / counted.sum(dim=-2).clamp(min=1)
    red, green, blue = mean.unbind(dim=-1)
    return torch.stack([(red - green) / 2**0.5, (red + green - 2 * blue) / 6**0.5], dim=-1)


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


@functools.cache
def chroma_axes(dim: int, device: torch.device) -> Tensor:
    """Two more orthonormal rows, off the codes' axes."""
    vectors = torch.randn(2, dim, generator=torch.Generator().manual_seed(1))
    vectors = _without(vectors, code_axes(dim, torch.device("cpu")))
    return torch.linalg.qr(vectors.T).Q.T.to(device)
