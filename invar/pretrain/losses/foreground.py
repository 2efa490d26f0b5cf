"""Masked feature distillation: the foreground keeps its features, and all scenery gets one.

The loss is a weighted mean of 1 - cos(student patch, target). A patch's target is the mean, over
its pixels, of

    scenery:  c[scenery]
    part k:   (1 - parts) * t + parts * c[k]

where t is the teacher's patch for the clean render, normalised, and each c is a fixed random unit
vector. The teacher's own features of plain scenery are halos and stripes, which a policy would
learn to read and a real room does not have.
"""

import functools
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Share, settings
from invar.pretrain.loader.masks import PART_CODES, SCENERY, UNKNOWN
from invar.pretrain.losses.base import Step, Term, TermConfig

MIN_AREA = 4  # patches, so that a sliver at a crop's edge does not take most of its loss


@settings
class Config(TermConfig):
    NEEDS_ALIGNED: ClassVar = True
    NEEDS_MASKS: ClassVar = True

    parts: Share = 0.5
    """The share of a foreground target that says which link or object the patch shows."""
    scenery: Share = 0.25
    """The share of each crop's weight that goes to its scenery, however much of it there is."""

    def build(self, name: str) -> Term:
        return Foreground(self)


class Foreground(Term):
    """A cosine loss on patches, with targets and weights from the simulator's segmentation."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    def forward(self, step: Step) -> Tensor:
        losses = []
        for student, windows in zip(step.student.patches, step.windows, strict=True):
            if windows is None or windows.parts is None:
                continue
            teacher = torch.stack([step.teacher.patches[0][crop] for crop in windows.source])
            teacher = teacher.float().take_along_dim(windows.patches[..., None], dim=2)
            target = self._target(teacher, windows.parts.clamp(min=SCENERY))
            distance = 1 - functional.cosine_similarity(student.float(), target, dim=-1)
            losses.append((self._weights(windows.parts) * distance).sum(dim=2).mean(dim=1))
        return torch.cat(losses).mean()

    def _target(self, teacher: Tensor, parts: Tensor) -> Tensor:
        """(V, B, n, D), from the part codes (V, B, n, samples) within each patch."""
        code_share = torch.where(parts == SCENERY, 1.0, self.config.parts * (parts != UNKNOWN))
        codes = functional.embedding_bag(
            parts.flatten(0, 2),
            part_vectors(teacher.shape[-1], teacher.device),
            mode="sum",
            per_sample_weights=code_share.flatten(0, 2),
        )
        teacher_share = (1 - code_share).sum(dim=-1, keepdim=True)
        return codes.view_as(teacher) + teacher_share * functional.normalize(teacher, dim=-1)

    def _weights(self, parts: Tensor) -> Tensor:
        """(V, B, n). Ignored pixels count for neither side."""
        scenery = (parts == SCENERY).float().mean(dim=-1)
        foreground = (parts > SCENERY).float().mean(dim=-1)
        on_scenery, on_foreground = (
            coverage / coverage.sum(dim=2, keepdim=True).clamp(min=MIN_AREA)
            for coverage in (scenery, foreground)
        )
        return on_foreground.lerp(on_scenery, self.config.scenery)


@functools.cache
def part_vectors(dim: int, device: torch.device) -> Tensor:
    """(PART_CODES, dim): the same on every rank and in every run, and nearly orthogonal."""
    vectors = torch.randn(PART_CODES, dim, generator=torch.Generator().manual_seed(0))
    return functional.normalize(vectors, dim=-1).to(device)
