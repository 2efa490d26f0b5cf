"""Feature distillation on the CLS token.

L = mean over every student crop v and teacher crop t of 1 - cos(cls_v, cls_t)
"""

from torch import Tensor
from torch.nn import functional

from invar.config import settings
from invar.pretrain.losses.base import LossInputs, LossTerm, LossTermConfig


@settings
class ClsDistillationLossConfig(LossTermConfig):
    """The settings of `ClsDistillationLoss`."""

    def build(self, name: str) -> LossTerm:
        return ClsDistillationLoss(self, name)


class ClsDistillationLoss(LossTerm):
    """The cosine distance between the student's and the teacher's CLS tokens."""

    def forward(self, inputs: LossInputs) -> Tensor:
        student = inputs.student.cls.float()  # (V, B, D)
        teacher = inputs.teacher.cls.float()  # (T, B, D)
        return 1 - functional.cosine_similarity(student[:, None], teacher[None], dim=-1).mean()
