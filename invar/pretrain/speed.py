"""How much arithmetic a step is, how much the device can do, and where the time goes."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch
from torch import nn
from torch.nn import functional

from invar.encoder.vit import patch_size
from invar.pretrain.adapters import Adapter
from invar.pretrain.network import Network, computing
from invar.pretrain.views import Crops, ViewsConfig

T = TypeVar("T")


def flops_per_pair(teacher: Network, views: ViewsConfig) -> float:
    """In the matrix products of a step. The teacher has the student's shape, and is whole."""
    vit = teacher.vit
    in_blocks = _weights(vit.blocks)
    skipped = _weights(vit.blocks[-1].mlp) if teacher.cls_only else 0
    frozen = sum(m.weight.numel() for m in vit.blocks.modules() if isinstance(m, Adapter))

    def cost(crops: Crops, learns: bool) -> float:
        patches = (crops.size // patch_size(vit)) ** 2
        tokens = patches + vit.num_prefix_tokens
        linear = tokens * in_blocks - (tokens - 1) * skipped + _weights(teacher.heads)
        attention = 2 * tokens**2 * vit.embed_dim * len(vit.blocks)
        embedding = patches * _weights(vit.patch_embed)
        products = linear + attention + embedding
        if learns:  # once more for the gradients of the inputs, and once for those of the weights
            products += 2 * (linear + attention) + (-tokens * frozen if frozen else embedding)
        return 2.0 * crops.count * products

    return cost(views.teacher, False) + sum(cost(crops, True) for crops in views.student)


def _weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters() if weight.ndim > 1)


@torch.no_grad()
def peak_flops(device: torch.device, bf16: bool, seconds: float = 0.2) -> float:
    """The best rate of one large matrix product, by the quickest route that training has."""
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.rand(side, side, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    best, end = float("inf"), None
    while end is None or time.perf_counter() < end:
        synchronise(device)
        started = time.perf_counter()
        with computing(device, bf16):
            functional.linear(matrix, matrix)
        synchronise(device)
        best = min(best, time.perf_counter() - started)
        end = end or time.perf_counter() + seconds  # the first call sets the library up
    return 2 * side**3 / best


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


class Clock:
    """Times the steps between two logged lines, and the waits for data among them."""

    def __init__(self) -> None:
        self.started, self.waited = time.perf_counter(), 0.0

    def timed(self, batches: Iterable[T]) -> Iterator[T]:
        asked = time.perf_counter()
        for batch in batches:
            self.waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def lap(self) -> tuple[float, float]:
        """The seconds since the last lap, and those of them that were spent waiting."""
        now = time.perf_counter()
        lap = now - self.started, self.waited
        self.started, self.waited = now, 0.0
        return lap
