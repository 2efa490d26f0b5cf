"""Masked feature distillation: the foreground keeps its features, and all scenery gets one."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from invar.config import Share, settings
from invar.pretrain.data.masks import PART_CODES, SCENERY, UNKNOWN
from invar.pretrain.losses.term import Step, Term, TermConfig


@settings
class Config(TermConfig):
    NEEDS_ALIGNED: ClassVar = True
    NEEDS_MASKS: ClassVar = True

    parts: Share = 0.5
    scenery: Share = 0.5
    hard: Share = 0.0
    power: Share = 1.0
    natural: bool = False

    def build(self, name: str) -> Term:
        return Foreground(self)


class Foreground(Term):
    codes: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        codes = torch.randn(PART_CODES, 2048, generator=torch.Generator().manual_seed(0))
        self.register_buffer("codes", codes, persistent=False)

    def forward(self, step: Step) -> Tensor:
        config = self.config
        losses = []
        for student, windows in zip(step.student.patches, step.windows, strict=True):
            if windows is None:
                continue
            parts = windows.parts  # (V, B, n, samples)
            codes = functional.normalize(self.codes[:, : student.shape[-1]], dim=-1)
            if config.natural:
                if not step.progress:
                    mean = step.teacher.patches[0].float().mean(dim=(0, 1, 2))
                    self.codes[SCENERY, : len(mean)] = mean
                codes = functional.normalize(self.codes[:, : student.shape[-1]], dim=-1)
            is_scenery = parts == SCENERY
            code_share = torch.where(is_scenery, 1, config.parts * (parts != UNKNOWN))
            target = functional.embedding_bag(
                parts.flatten(0, 2), codes, mode="sum", per_sample_weights=code_share.flatten(0, 2)
            ).view(student.shape)
            if step.teacher is not None:
                teacher = torch.stack([step.teacher.patches[0][crop] for crop in windows.source])
                teacher = teacher.float().take_along_dim(windows.patches[..., None], dim=2)
                teacher_share = (1 - code_share).sum(dim=-1, keepdim=True)
                target = target + teacher_share * functional.normalize(teacher, dim=-1)
            distance = 1 - functional.cosine_similarity(student.float(), target, dim=-1)
            distance = (distance + 1e-3) ** config.power
            scenery = is_scenery.float().mean(dim=-1)
            hardness = 1
            if config.hard:
                relative = distance.detach() / distance.detach().mean(dim=2, keepdim=True)
                hardness = 1 - config.hard + config.hard * relative
            weight = config.scenery * _shares(scenery * hardness) + (1 - config.scenery) * _shares(
                1 - scenery
            )
            losses.append((weight * distance).sum(dim=2).mean(dim=1))
        return torch.cat(losses).mean()


def _shares(coverage: Tensor) -> Tensor:
    """The floor keeps a sliver at a crop's edge from taking half of its loss."""
    return coverage / coverage.sum(dim=2, keepdim=True).clamp(min=4)
