"""INVAR's published loss: the student matches the teacher's centred, sharpened prototype scores."""

from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from invar.config import Count, Positive, Share, settings
from invar.pretrain.losses.term import Step, Term, TermConfig

Width = Annotated[Count, Field(le=16_384)]


@settings
class Config(TermConfig):
    prototypes: Annotated[Count, Field(ge=2, le=1_048_576)] = 65_536
    hidden: Width = 2048
    bottleneck: Width = 256
    student_temperature: Positive = 0.1
    teacher_temperature: tuple[Positive, Positive] = (0.04, 0.07)
    """At the start, and once its warm-up is over."""
    warmup_share: Share = 0.3
    centre_momentum: Share = 0.9

    def build(self, name: str) -> Term:
        return Prototypes(self, name)


class Head(nn.Module):
    """An MLP, then the cosine of its output with each prototype."""

    def __init__(self, dim: int, config: Config) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(dim, config.hidden),
            nn.GELU(),
            nn.Linear(config.hidden, config.hidden),
            nn.GELU(),
            nn.Linear(config.hidden, config.bottleneck),
        )
        for layer in self.mlp[::2].children():
            assert isinstance(layer, nn.Linear)
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.prototypes = nn.Parameter(0.02 * torch.randn(config.prototypes, config.bottleneck))

    def forward(self, cls: Tensor) -> Tensor:
        embedding = functional.normalize(self.mlp(cls), dim=-1)
        return functional.linear(embedding, functional.normalize(self.prototypes, dim=-1))


class Prototypes(Term):
    centre: Tensor

    def __init__(self, config: Config, name: str) -> None:
        super().__init__()
        self.config, self.name = config, name
        self.register_buffer("centre", torch.zeros(config.prototypes))
        self._batch_centres: list[Tensor] = []

    def head(self, dim: int) -> nn.Module:
        return Head(dim, self.config)

    def teacher_temperature(self, progress: float) -> float:
        (start, end), warmup = self.config.teacher_temperature, self.config.warmup_share
        return end if progress >= warmup else start + (end - start) * progress / warmup

    def forward(self, step: Step) -> Tensor:
        student = step.student.heads[self.name].float()  # (V, B, K)
        teacher = step.teacher.heads[self.name].float()  # (T, B, K)
        self._batch_centres.append(teacher.mean(dim=(0, 1)))
        target = ((teacher - self.centre) / self.teacher_temperature(step.progress)).softmax(-1)
        guess = (student / self.config.student_temperature).log_softmax(-1)
        # Every teacher crop meets every student crop, the same one too, since one is clean and
        # the other randomized. Cross-entropy is linear in each side, so the means give that mean.
        return -(target.mean(dim=0) * guess.mean(dim=0)).sum(dim=-1).mean()

    def end_step(self, mean_over_ranks: Callable[[Tensor], Tensor]) -> None:
        batch_centre = mean_over_ranks(torch.stack(self._batch_centres).mean(dim=0))
        self.centre.lerp_(batch_centre, 1 - self.config.centre_momentum)
        self._batch_centres.clear()
