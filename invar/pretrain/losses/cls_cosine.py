"""Each student CLS token points the way of each teacher CLS token."""

from torch import Tensor
from torch.nn import functional

from invar.config import settings
from invar.pretrain.losses.base import Step, Term, TermConfig


@settings
class Config(TermConfig):
    def build(self, name: str) -> Term:
        return ClsCosine()


class ClsCosine(Term):
    def forward(self, step: Step) -> Tensor:
        student = step.student.cls.float()  # (V, B, D)
        teacher = step.teacher.cls.float()  # (T, B, D)
        return 1 - functional.cosine_similarity(student[:, None], teacher[None], dim=-1).mean()
