"""DINO's self-distillation loss on the CLS token, which is the loss of the INVAR paper.

    P_t = softmax((teacher_logits - center) / teacher_temperature)
    P_s = softmax(student_logits / student_temperature)
    L = mean over every teacher crop and student crop of -sum_k P_t[k] log P_s[k]
    center <- m center + (1 - m) mean(teacher_logits)

Caron et al. 2021, "Emerging Properties in Self-Supervised Vision Transformers". DINO leaves out the
pairs of a crop with itself. Here they count, since one is clean and the other randomized.
"""

from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from invar.config import Count, NonNegativeInt, Positive, Share, settings
from invar.pretrain.losses.base import LossInputs, LossTerm, LossTermConfig

Width = Annotated[Count, Field(le=16_384)]
MIN_RELATIVE_STD = 0.01  # A layer's outputs that vary less than this are not worth amplifying.


@settings
class DinoLossConfig(LossTermConfig):
    """The settings of `DinoLoss` and its head."""

    prototypes: Annotated[Count, Field(ge=2, le=1_048_576)] = 65_536
    """The number of prototypes, K, which is the head's output size."""
    hidden: Width = 2048
    """The width of the two hidden layers of the head's MLP."""
    bottleneck: Width = 256
    """The width of the head's embedding, which is compared with the prototypes."""
    student_temperature: Positive = 0.1
    """The temperature of the student's softmax over the prototypes."""
    teacher_temperature: tuple[Positive, Positive] = (0.04, 0.07)
    """The temperature of the teacher's softmax at the start, and once its warm-up is over."""
    warmup_share: Share = 0.3
    """The share of the steps over which the teacher's temperature warms up."""
    centre_momentum: Share = 0.9
    """The momentum of the moving average that centers the teacher's logits."""
    init_crops: Annotated[NonNegativeInt, Field(le=4096)] = 256
    """The head is initialized from the backbone's CLS tokens for this many clean crops. 0 leaves
    it random."""

    def build(self, name: str) -> LossTerm:
        return DinoLoss(self, name)

    @property
    def num_cls_tokens(self) -> int:
        return self.init_crops


class DinoHead(nn.Module):
    """DINO's projection head: an MLP, then the cosine of its output with each prototype."""

    def __init__(self, dim: int, config: DinoLossConfig) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(dim, config.hidden),
            nn.GELU(),
            nn.Linear(config.hidden, config.hidden),
            nn.GELU(),
            nn.Linear(config.hidden, config.bottleneck),
        )
        for layer in self.mlp:
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        self.prototypes = nn.Parameter(0.02 * torch.randn(config.prototypes, config.bottleneck))

    @torch.no_grad()
    def initialize_from(self, cls_tokens: Tensor) -> None:
        """Data-dependent initialization, which spreads these tokens, (N, D), over the prototypes.

        Frames of one corpus share most of their CLS token. A random head gives them such similar
        logits that centering leaves uniform targets, and the loss stays at ln K.
        """
        hidden = cls_tokens
        for layer in self.mlp:
            if isinstance(layer, nn.Linear):
                outputs = layer(hidden)
                mean = outputs.mean(dim=0)
                std = (outputs - mean).std().clamp(min=MIN_RELATIVE_STD * outputs.std())
                layer.weight /= std
                layer.bias.sub_(mean).div_(std)
            hidden = layer(hidden)
        # Each prototype starts near one example, moved in the directions in which they all vary.
        examples = functional.normalize(hidden, dim=-1)
        count = len(self.prototypes)
        noise = torch.randn(count, len(examples)) @ examples / len(examples) ** 0.5
        fitted = examples[torch.randint(len(examples), (count,))] + 0.5 * noise
        norms = self.prototypes.norm(dim=-1, keepdim=True)
        self.prototypes.copy_(norms * functional.normalize(fitted + 0.1 * self.prototypes, dim=-1))

    def forward(self, cls: Tensor) -> Tensor:
        embedding = functional.normalize(self.mlp(cls), dim=-1)
        # Dividing the logits is far less work than normalizing the prototypes, at a small batch.
        norms = torch.linalg.vector_norm(self.prototypes, dim=-1).clamp(min=1e-12)
        return functional.linear(embedding, self.prototypes) / norms


class DinoLoss(LossTerm):
    """Cross-entropy from the teacher's centered, sharpened distribution to the student's."""

    config: DinoLossConfig
    centre: Tensor  # Checkpoints store it under this spelling.

    def __init__(self, config: DinoLossConfig, name: str) -> None:
        super().__init__(config, name)
        self.register_buffer("centre", torch.zeros(config.prototypes))
        self._sums: list[Tensor] = []  # one for each micro-batch of this step

    def make_head(self, dim: int, cls_tokens: Tensor | None) -> nn.Module:
        head = DinoHead(dim, self.config)
        if cls_tokens is not None and self.config.init_crops:
            head.initialize_from(cls_tokens)
            self.centre.copy_(head(cls_tokens).detach().mean(dim=0))
        return head

    def forward(self, inputs: LossInputs) -> Tensor:
        student_logits = inputs.student.heads[self.name].float()  # (V, B, K)
        teacher_logits = inputs.teacher.heads[self.name].float()  # (T, B, K)
        temperature = self._teacher_temperature(inputs.progress)
        targets = ((teacher_logits - self.centre) / temperature).softmax(-1)
        self._accumulate(teacher_logits, targets)
        log_probs = (student_logits / self.config.student_temperature).log_softmax(-1)
        # Cross-entropy is linear in each side, so the two means give its mean over pairs of crops.
        return -(targets.mean(dim=0) * log_probs.mean(dim=0)).sum(dim=-1).mean()

    def _teacher_temperature(self, progress: float) -> float:
        start, end = self.config.teacher_temperature
        warmup = self.config.warmup_share
        return end if progress >= warmup else start + (end - start) * progress / warmup

    def _accumulate(self, logits: Tensor, targets: Tensor) -> None:
        """Keep the sums of the logits, targets, entropy and count, packed for one all-reduce."""
        entropy = torch.special.entr(targets).sum()
        scalars = torch.stack([entropy, torch.full_like(entropy, targets.shape[:2].numel())])
        self._sums.append(torch.cat([logits.sum(dim=(0, 1)), targets.sum(dim=(0, 1)), scalars]))

    def end_step(self, sum_over_ranks: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        sums = sum_over_ranks(torch.stack(self._sums).sum(dim=0))
        self._sums.clear()
        mean_logits, mean_target, entropy = (sums[:-1] / sums[-1]).split(self.config.prototypes)
        self.centre.lerp_(mean_logits, 1 - self.config.centre_momentum)
        perplexity = torch.special.entr(mean_target).sum().exp()
        return {"teacher_entropy": entropy[0], "prototypes_used": perplexity}
