"""How much arithmetic a step is, how much the device can do, and where the time goes."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn import functional

from invar.encoder.acceleration import autocast
from invar.encoder.vit import patch_size
from invar.pretrain.config import PretrainConfig
from invar.pretrain.network import can_skip_patches
from invar.pretrain.views import Crops

T = TypeVar("T")


def flops_per_pair(config: PretrainConfig, vit: Any, every_token: bool = False) -> float:
    """In the matrix products of a step, from the backbone as it was loaded.

    `every_token` counts the last MLP's work on patches even where no term reads them.
    """
    with torch.device("meta"):
        terms = (term.build(name) for name, term in config.loss.active().items())
        heads = sum(_weights(head) for term in terms if (head := term.head(vit.embed_dim, None)))
    skips = not (every_token or config.loss.reads_patches) and can_skip_patches(vit)
    # No gradient goes back through the blocks before the first adapter.
    depth = len(vit.blocks)
    adapted = min(depth, (config.adapters and config.adapters.blocks) or depth) / depth

    def cost(crops: Crops, rank: int, learns: bool) -> float:
        patches = (crops.size // patch_size(vit)) ** 2
        tokens = patches + vit.num_prefix_tokens

        def in_blocks(size: Callable[[nn.Linear], int]) -> int:
            whole, last_mlp = (
                sum(size(layer) for layer in part.modules() if isinstance(layer, nn.Linear))
                for part in (vit.blocks, vit.blocks[-1].mlp)
            )
            return tokens * whole - (tokens - 1) * last_mlp * skips

        dense = in_blocks(lambda layer: layer.weight.numel())
        low_rank = adapted * in_blocks(lambda layer: rank * sum(layer.weight.shape))
        attention = 2 * tokens**2 * vit.embed_dim * len(vit.blocks)
        embedding = patches * _weights(vit.patch_embed)
        products = dense + low_rank + attention + heads + embedding
        if learns:  # once more for the gradients of the inputs, and once for those of the weights
            products += (
                2 * (low_rank + adapted * attention + heads)
                + adapted * dense
                + (0 if rank else dense + embedding)
            )
        return 2.0 * crops.count * products

    rank, views = config.adapters.rank if config.adapters else 0, config.views
    teacher = cost(views.teacher, rank * config.teacher.moves, learns=False)
    return teacher + sum(cost(crops, rank, learns=True) for crops in views.student)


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
        with autocast(device, bf16):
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
