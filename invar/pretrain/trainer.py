"""The student, the teacher, and one step of the method."""

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from invar.encoder.lora import add_lora
from invar.encoder.vit import patch_size
from invar.pretrain import schedules
from invar.pretrain.checkpoints import State
from invar.pretrain.compositing import Compositor
from invar.pretrain.config import PretrainConfig
from invar.pretrain.distributed.engine import Engine
from invar.pretrain.loader.batches import Batch
from invar.pretrain.losses.base import Step
from invar.pretrain.network import Network, update_teacher
from invar.pretrain.optimizer import make_optimizer
from invar.pretrain.throughput import flops_per_pair
from invar.pretrain.views import Masks, make_views


class Trainer:
    def __init__(
        self,
        config: PretrainConfig,
        backbone: Any,
        engine: Engine,
        examples: Callable[[int], Tensor],
        state: State | None = None,
        compositor: Compositor | None = None,
    ) -> None:
        """Go on from `state`, or start anew. `examples(n)` gives CLS tokens to set heads up by."""
        self.config, self.engine, self.patch_size = config, engine, patch_size(backbone)
        self.compositor = compositor
        torch.manual_seed(config.seed)
        wanted = config.loss.active()
        self.terms = {name: term.build(name).to(engine.device) for name, term in wanted.items()}
        self.weights = {name: term.weight for name, term in wanted.items()}
        vit = copy.deepcopy(backbone).requires_grad_(True)
        heads = {
            name: head
            for name, term in self.terms.items()
            if (head := term.head(vit.embed_dim, None if state else examples))
        }
        if config.adapters:
            add_lora(vit, config.adapters.rank, config.adapters.blocks)
        reads_patches = config.loss.reads_patches
        self.flops_per_pair = flops_per_pair(config, backbone)
        self.student = Network(vit, heads, engine.bf16, reads_patches).to(engine.device).train()
        # Ranks may round differently, and no engine would bring their teachers together.
        engine.ranks.copy_from_main(nn.ModuleList([self.student.heads, *self.terms.values()]))
        if config.teacher.moves:
            teacher = copy.deepcopy(self.student)
        else:  # without adapters, which would stay at zero and only cost time
            teacher = Network(*copy.deepcopy((backbone, heads)), engine.bf16, reads_patches)
        self.teacher = teacher.to(engine.device).requires_grad_(False).eval()
        if state:
            self.student.load_state_dict(state["student"])
            self.teacher.load_state_dict(state["teacher"])
            nn.ModuleDict(self.terms).load_state_dict(state["terms"])
        self.student.speed_up(engine.compile_student)
        self.teacher.speed_up(engine.compile)
        self.optimizer = make_optimizer(self.student, config.optim)
        engine.prepare(self.student, self.optimizer)
        if state:
            engine.restore_optimizer(state["optimizer"])

    def step(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Train on this rank's pairs. Returns figures, still on the device, to sum over ranks."""
        config, engine = self.config, self.engine
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * schedules.lr_share(config, step)

        figures: dict[str, Any] = defaultdict(float)
        passes = (part.tensor_split(engine.passes) for part in (*batch[:3], *(batch.masks or ())))
        for clean, randomized, draws, *labels in zip(*passes, strict=True):
            masks = Masks(*labels) if labels else None
            views = make_views(
                clean, randomized, draws, config.views, self.patch_size, masks, self.compositor
            )
            share = len(draws) / config.batch_size
            with torch.no_grad():
                teacher = self.teacher([views.teacher])
            with engine.accelerator.accumulate(engine.model):
                student = engine.model(views.student)
                seen = Step(student, teacher, views.windows, step / config.steps)
                losses = {name: term(seen) for name, term in self.terms.items()}
                loss = torch.stack([self.weights[name] * losses[name] for name in losses]).sum()
                engine.backward(share * loss)
            for name, value in {"loss": loss, **{f"loss/{n}": losses[n] for n in losses}}.items():
                figures[name] += share * value.detach()
        shared = {"grad_norm": engine.step()}

        if config.teacher.moves:
            with engine.whole_student():
                update_teacher(self.teacher, self.student, schedules.teacher_momentum(config, step))
        for term in self.terms.values():
            shared |= term.end_step(engine.ranks.sum)
        return figures | {name: value / engine.ranks.count for name, value in shared.items()}

    def weights_of(self, network: str) -> dict[str, Tensor]:
        """Of the "student" or the "teacher". Every rank must ask."""
        if network == "teacher":
            return self.teacher.state_dict()
        with self.engine.whole_student():
            return self.student.state_dict()

    def state(self) -> State:
        """Everything that training changes, as named groups of named tensors."""
        return {
            "student": self.weights_of("student"),
            "teacher": self.weights_of("teacher"),
            "terms": nn.ModuleDict(self.terms).state_dict(),
            "optimizer": self.engine.optimizer_state(),
        }
