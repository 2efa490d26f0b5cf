"""Constructing the student, the teacher, the loss terms and the optimizer."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from invar.encoder.lora import add_lora
from invar.encoder.vit import patch_size
from invar.pretrain.checkpoints import State
from invar.pretrain.compositing import Compositor
from invar.pretrain.config import OptimConfig
from invar.pretrain.distributed.engine import Engine
from invar.pretrain.method import SelfDistillation
from invar.pretrain.network import Network
from invar.pretrain.views import MultiCrop
from invar.pretrain.warm_start import WarmStart


def build_method(
    backbone: Any,
    engine: Engine,
    cls_tokens: Tensor | None = None,
    state: State | None = None,
    compositor: Compositor | None = None,
    warm_start: WarmStart | None = None,
) -> SelfDistillation:
    """Build the method of `engine.config`, from the ViT `backbone` or from a checkpoint's `state`.

    `cls_tokens` are the backbone's, (N, D), for the loss terms that initialize a head from data.
    """
    config = engine.config
    engine.seed(config.seed)
    terms = {name: c.build(name).to(engine.device) for name, c in config.loss.active().items()}
    vit = copy.deepcopy(backbone).requires_grad_(True)
    heads = {}
    for name, term in terms.items():
        if head := term.make_head(vit.embed_dim, cls_tokens):
            heads[name] = head
    if config.adapters:
        add_lora(vit, config.adapters.rank, config.adapters.blocks)
    if warm_start:
        warm_start.copy_into(vit)
    student = Network(vit, heads, engine.bf16, config.loss.reads_patches).to(engine.device).train()
    # Head initialization may round differently on each rank, and DDP never syncs the teacher.
    engine.ranks.copy_from_main(nn.ModuleList([student.heads, *terms.values()]))

    if config.teacher.uses_ema:
        teacher = copy.deepcopy(student)
    else:  # A frozen teacher's adapters would stay at zero, and only cost time.
        teacher = Network(*copy.deepcopy((backbone, heads)), engine.bf16, config.loss.reads_patches)
    teacher.to(engine.device).requires_grad_(False).eval()

    if state:
        student.load_state_dict(state["student"])
        teacher.load_state_dict(state["teacher"])
        nn.ModuleDict(terms).load_state_dict(state["terms"])
    student.speed_up(engine.compile_student)
    teacher.speed_up(engine.compile)
    engine.prepare(student, _build_optimizer(student, config.optim))
    if state:
        engine.restore_optimizer(state["optimizer"])
    multi_crop = MultiCrop(config.views, patch_size(backbone), compositor)
    return SelfDistillation(config, student, teacher, terms, multi_crop, engine)


def _build_optimizer(student: Network, config: OptimConfig) -> torch.optim.Optimizer:
    """AdamW with layer-wise learning-rate decay. Biases, norms and tokens have no weight decay."""
    depth = len(student.vit.blocks)
    undecayed = student.vit.no_weight_decay()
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
        decays = parameter.ndim > 1 and name.removeprefix("vit.") not in undecayed
        if parameter.requires_grad:
            groups.setdefault((lr, config.weight_decay * decays), []).append(parameter)
    parameter_groups = [
        {"params": parameters, "peak_lr": lr, "weight_decay": weight_decay}
        for (lr, weight_decay), parameters in groups.items()
    ]
    return torch.optim.AdamW(parameter_groups, fused=True)
