"""AdamW, with a peak learning rate for each layer."""

import torch
from torch import nn

from invar.pretrain.config import OptimConfig
from invar.pretrain.network import Network


def make_optimizer(student: Network, config: OptimConfig) -> torch.optim.Optimizer:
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
