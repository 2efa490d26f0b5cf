"""What a loss term is, and what the patch terms share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from invar.config import NonNegative, settings
from invar.pretrain.network import NetworkOutput
from invar.pretrain.views import Windows

Examples = Callable[[int], Tensor]


@dataclass(frozen=True)
class Step:
    """All that a term may look at."""

    student: NetworkOutput
    teacher: NetworkOutput
    windows: list[Windows | None]
    progress: float  # through the run, from 0 to 1


class Term(nn.Module):
    """`forward(step)` gives a scalar: the mean over the batch of a loss for each sample."""

    def head(self, dim: int, examples: Examples | None) -> nn.Module | None:
        """A module for both networks to apply to their CLS tokens.

        `examples(n)` gives n of the backbone's. There are none when a checkpoint has the weights.
        """
        return None

    def end_step(self, sum_over_ranks: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """Update any running state, and return figures to log. Buffers are saved in checkpoints."""
        return {}


@settings
class TermConfig(ABC):
    NEEDS_ALIGNED: ClassVar = False
    NEEDS_TWO_WINDOWS: ClassVar = False
    NEEDS_MASKS: ClassVar = False

    weight: NonNegative = 1.0

    @abstractmethod
    def build(self, name: str) -> Term: ...


class Matched(NamedTuple):
    student: Tensor  # (V, B, n, D)
    teacher: Tensor  # (V, B, N, D), the whole crop that each window lies in
    place: Tensor  # (V, B, n): student patch i shows what teacher patch place[i] does
    weight: Tensor  # (V, B, n), with mean 1 in each crop

    def at_window(self, teacher: Tensor) -> Tensor:
        """(V, B, N, X) -> (V, B, n, X)."""
        return teacher.take_along_dim(self.place[..., None], dim=2)


def matched_patches(step: Step, salience: float) -> Iterator[Matched]:
    """Each group of aligned crops, beside the teacher's patches.

    A share `salience` of the weight goes to patches by their cosine distance from the teacher's
    median patch. That median is mostly table, so robot and objects count for more.
    """
    for student, windows in zip(step.student.patches, step.windows, strict=True):
        if windows is None:
            continue
        teacher = torch.stack([step.teacher.patches[0][crop] for crop in windows.source]).float()
        median = teacher.median(dim=2, keepdim=True).values
        distance = 1 - functional.cosine_similarity(teacher, median, dim=-1)
        distance = distance.gather(2, windows.patches).clamp(min=1e-4)
        weight = 1 - salience + salience * distance / distance.mean(dim=2, keepdim=True)
        yield Matched(student.float(), teacher, windows.patches, weight)
