"""The student, the teacher, and one step of the method."""

import copy
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from invar.encoder.vit import patch_size
from invar.pretrain import schedules
from invar.pretrain.config import OptimConfig, PretrainConfig
from invar.pretrain.losses.term import Step
from invar.pretrain.network import Network, update_teacher
from invar.pretrain.stream import Batch
from invar.pretrain.views import make_views


class Trainer:
    def __init__(self, config: PretrainConfig, vit: Any, accelerator: Accelerator) -> None:
        self.config, self.accelerator, self.patch_size = config, accelerator, patch_size(vit)
        device = accelerator.device
        torch.manual_seed(config.seed)
        self.terms = {
            name: term.build(name).to(device) for name, term in config.loss.active().items()
        }
        self.weights = {name: term.weight for name, term in config.loss.active().items()}
        heads = {
            name: head for name, term in self.terms.items() if (head := term.head(vit.embed_dim))
        }
        self.student = Network(vit, heads).to(device).train()
        self.teacher = copy.deepcopy(self.student).requires_grad_(False).eval()
        self.optimizer = _optimizer(self.student, config.optim)
        if device.type == "cuda" if config.compile is None else config.compile:
            self.student.compile_blocks()
            self.teacher.compile_blocks()
        # Only the student is prepared: the teacher has no gradients to share.
        self._parallel_student, self._optimizer = accelerator.prepare(self.student, self.optimizer)

    def step(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Train on one batch. Returns this rank's losses, still on the device."""
        config, accelerator = self.config, self.accelerator
        views = make_views(
            batch.clean, batch.randomized, batch.draws, config.views, self.patch_size
        )
        with torch.no_grad(), accelerator.autocast():
            teacher = self.teacher([views.teacher])  # sees the clean render
        student = self._parallel_student(views.student)  # sees the randomized one
        seen = Step(student, teacher, views.windows, step / config.steps)
        losses = {name: term(seen) for name, term in self.terms.items()}
        loss = torch.stack([self.weights[name] * losses[name] for name in losses]).sum()

        accelerator.backward(loss)
        norm = accelerator.clip_grad_norm_(self.student.parameters(), config.optim.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * schedules.lr_share(config, step)
        self._optimizer.step()
        self._optimizer.zero_grad()

        update_teacher(self.teacher, self.student, schedules.teacher_momentum(config, step))
        for term in self.terms.values():
            term.end_step(lambda tensor: accelerator.reduce(tensor, "mean"))
        terms = {f"loss/{name}": value.detach() for name, value in losses.items()}
        return {"loss": loss.detach(), **terms, "grad_norm": norm}

    def state(self) -> dict[str, dict[str, Tensor]]:
        """Everything that training changes, as named groups of named tensors."""
        return {
            "student": self.student.state_dict(),
            "teacher": self.teacher.state_dict(),
            "terms": nn.ModuleDict(self.terms).state_dict(),
            "optimizer": {
                f"{name}/{key}": value
                for name, parameter in self.student.named_parameters()
                for key, value in self.optimizer.state.get(parameter, {}).items()
            },
        }

    def restore(self, state: dict[str, dict[str, Tensor]]) -> None:
        self.student.load_state_dict(state["student"])
        self.teacher.load_state_dict(state["teacher"])
        nn.ModuleDict(self.terms).load_state_dict(state["terms"])
        parameters = dict(self.student.named_parameters())
        for path, value in state["optimizer"].items():
            name, key = path.split("/")
            self.optimizer.state[parameters[name]][key] = value.to(
                self.accelerator.device, copy=True
            )


def _optimizer(student: Network, config: OptimConfig) -> torch.optim.Optimizer:
    depth, tokens = len(student.vit.blocks), student.vit.no_weight_decay()
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in student.named_parameters():
        match name.split("."):
            case ["heads", *_]:
                lr = config.head_lr
            case ["vit", "blocks", block, *_]:
                lr = config.lr * config.layer_decay ** (depth - 1 - int(block))
            case ["vit", "norm", *_]:
                lr = config.lr
            case _:  # the embeddings
                lr = config.lr * config.layer_decay**depth
        decays = parameter.ndim > 1 and name.removeprefix("vit.") not in tokens
        if parameter.requires_grad:
            groups.setdefault((lr, config.weight_decay * decays), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak_lr": lr, "weight_decay": weight_decay}
            for (lr, weight_decay), parameters in groups.items()
        ],
        fused=True,
    )
