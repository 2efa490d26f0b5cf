"""The method: self-distillation from clean views to domain-randomized ones.

A pair is two renders of one simulator state, x (clean) and x' (randomized). The student f_s and the
teacher f_t start as the same pretrained ViT. As in DINO (Caron et al. 2021), one step is

    t = stop_gradient(f_t(crops of x))
    s = f_s(crops of x')
    L = sum_k w_k L_k(s, t)                           the terms in losses/
    theta_s <- AdamW(theta_s, clip(dL / dtheta_s))    every weight, or LoRA adapters alone
    theta_t <- m theta_t + (1 - m) theta_s            the EMA; m = 1 is a frozen teacher

Unlike DINO, the two networks see different renders, so the student learns to ignore appearance.
build.py constructs the parts, and views.py cuts the crops.
"""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from invar._utils.compat import fused_lerp_
from invar.pretrain import schedules
from invar.pretrain.checkpoints import State
from invar.pretrain.config import PretrainConfig
from invar.pretrain.distributed.engine import Engine
from invar.pretrain.loader.batches import Batch
from invar.pretrain.losses.base import LossInputs, LossTerm
from invar.pretrain.network import Network
from invar.pretrain.views import MultiCrop


@dataclass
class SelfDistillation:
    """A student, a teacher, and the training step that joins them."""

    config: PretrainConfig
    student: Network
    teacher: Network
    loss_terms: dict[str, LossTerm]
    multi_crop: MultiCrop
    engine: Engine
    """Holds the optimizer, and the student as DDP or ZeRO wraps it."""

    def step(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Train on this rank's pairs. Returns metrics, still on the device, to sum over ranks."""
        self.engine.scale_learning_rates(schedules.lr_factor(self.config, step))
        metrics: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.engine.device))

        for micro_batch in batch.split(self.engine.micro_batches):
            views = self.multi_crop.at_step(step)(micro_batch)
            with torch.no_grad():
                teacher_output = self.teacher([views.teacher])  # clean crops
            with self.engine.accumulating() as student:
                student_output = student(views.student)  # randomized crops
                progress = step / self.config.steps
                inputs = LossInputs(student_output, teacher_output, views.windows, progress)
                losses = self._losses(inputs)
                batch_share = len(micro_batch.student) / self.config.batch_size
                self.engine.backward(batch_share * losses["loss"])
            for name, loss in losses.items():
                metrics[name] += batch_share * loss.detach()

        grad_norm = self.engine.optimizer_step()
        if self.config.teacher.uses_ema:
            with self.engine.gathered_student():
                ema_update(self.teacher, self.student, schedules.ema_momentum(self.config, step))
        return metrics | self._end_step(grad_norm)

    def _losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        """The weighted sum as "loss", and each term as "loss/NAME"."""
        losses = {name: term(inputs) for name, term in self.loss_terms.items()}
        weighted = [self.loss_terms[name].config.weight * loss for name, loss in losses.items()]
        return {"loss": torch.stack(weighted).sum()} | {f"loss/{n}": losses[n] for n in losses}

    def _end_step(self, grad_norm: Tensor) -> dict[str, Tensor]:
        """Update the terms' running state, such as DINO's center, and collect their metrics."""
        metrics = {"grad_norm": grad_norm}
        for term in self.loss_terms.values():
            metrics |= term.end_step(self.engine.ranks.sum)
        # Every rank has these same values, and the caller sums over the ranks.
        return {name: value / self.engine.ranks.count for name, value in metrics.items()}

    def weights(self) -> State:
        """The student's and the teacher's weights. Every rank must call this."""
        with self.engine.gathered_student():
            return {"student": self.student.state_dict(), "teacher": self.teacher.state_dict()}

    def state(self) -> State:
        """Everything that training changes, for a checkpoint. Every rank must call this."""
        terms = nn.ModuleDict(self.loss_terms).state_dict()
        return self.weights() | {"terms": terms, "optimizer": self.engine.optimizer_state()}


@torch.no_grad()
def ema_update(teacher: nn.Module, student: nn.Module, momentum: float) -> None:
    """teacher = momentum * teacher + (1 - momentum) * student, for the weights that train."""
    pairs = zip(teacher.parameters(), student.parameters(), strict=True)
    averages, trained = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
    fused_lerp_(averages, trained, 1 - momentum)
