"""INVAR's published loss: the student matches the teacher's centred, sharpened prototype scores."""

from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from invar.config import Count, Positive, Share, Whole, settings
from invar.pretrain.losses.base import Examples, Step, Term, TermConfig

Width = Annotated[Count, Field(le=16_384)]
MIN_SPREAD = 0.01  # of a layer's outputs. Less than this is not worth amplifying.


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
    init_crops: Annotated[Whole, Field(le=4096)] = 256
    """The head starts out fitted to the backbone's features of this many. 0 leaves it random."""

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

    @torch.no_grad()
    def fit_to(self, cls: Tensor) -> None:
        """Spread the scores of these tokens, (N, D), over the prototypes.

        Frames of one corpus share most of their CLS token. A random head scores them so alike that
        centring leaves uniform targets, and the loss stays at ln K.
        """
        for layer in self.mlp:
            if isinstance(layer, nn.Linear):
                outputs = layer(cls)
                mean = outputs.mean(dim=0)
                spread = (outputs - mean).std().clamp(min=MIN_SPREAD * outputs.std())
                layer.weight /= spread
                layer.bias.sub_(mean).div_(spread)
            cls = layer(cls)
        # Each prototype starts near one example, moved in the directions in which they all vary.
        examples, count = functional.normalize(cls, dim=-1), len(self.prototypes)
        noise = torch.randn(count, len(examples)) @ examples / len(examples) ** 0.5
        fitted = examples[torch.randint(len(examples), (count,))] + 0.5 * noise
        size = self.prototypes.norm(dim=-1, keepdim=True)
        self.prototypes.copy_(size * functional.normalize(fitted + 0.1 * self.prototypes, dim=-1))

    def forward(self, cls: Tensor) -> Tensor:
        embedding = functional.normalize(self.mlp(cls), dim=-1)
        # Dividing the scores is far less work than normalising the prototypes, at a small batch.
        lengths = torch.linalg.vector_norm(self.prototypes, dim=-1).clamp(min=1e-12)
        return functional.linear(embedding, self.prototypes) / lengths


class Prototypes(Term):
    centre: Tensor

    def __init__(self, config: Config, name: str) -> None:
        super().__init__()
        self.config, self.name = config, name
        self.register_buffer("centre", torch.zeros(config.prototypes))
        self._sums: list[Tensor] = []  # one for each pass of this step

    def head(self, dim: int, examples: Examples | None) -> nn.Module:
        head = Head(dim, self.config)
        if examples and self.config.init_crops:
            head.fit_to(cls := examples(self.config.init_crops))
            self.centre.copy_(head(cls).detach().mean(dim=0))
        return head

    def teacher_temperature(self, progress: float) -> float:
        (start, end), warmup = self.config.teacher_temperature, self.config.warmup_share
        return end if progress >= warmup else start + (end - start) * progress / warmup

    def forward(self, step: Step) -> Tensor:
        student = step.student.heads[self.name].float()  # (V, B, K)
        teacher = step.teacher.heads[self.name].float()  # (T, B, K)
        target = ((teacher - self.centre) / self.teacher_temperature(step.progress)).softmax(-1)
        entropy = torch.special.entr(target).sum()
        totals = torch.stack([entropy, torch.full_like(entropy, target.shape[:2].numel())])
        self._sums.append(torch.cat([teacher.sum(dim=(0, 1)), target.sum(dim=(0, 1)), totals]))
        guess = (student / self.config.student_temperature).log_softmax(-1)
        # Every teacher crop meets every student crop, the same one too, since one is clean and
        # the other randomized. Cross-entropy is linear in each side, so the means give that mean.
        return -(target.mean(dim=0) * guess.mean(dim=0)).sum(dim=-1).mean()

    def end_step(self, sum_over_ranks: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        sums = sum_over_ranks(torch.stack(self._sums).sum(dim=0))
        self._sums.clear()
        scores, use, entropy = (sums[:-1] / sums[-1]).split(self.config.prototypes)
        self.centre.lerp_(scores, 1 - self.config.centre_momentum)
        return {
            "teacher_entropy": entropy[0],
            "prototypes_used": torch.special.entr(use).sum().exp(),
        }
