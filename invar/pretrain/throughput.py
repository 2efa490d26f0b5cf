"""The FLOPs of a step, the device's peak FLOP/s, and the timing of steps."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn import functional

from invar._utils.compat import can_skip_patches
from invar.encoder.acceleration import autocast
from invar.encoder.vit import patch_size
from invar.pretrain.config import CropsConfig, PretrainConfig

PEAK_TIMING_S = 0.2

T = TypeVar("T")


def flops_per_pair(config: PretrainConfig, vit: Any) -> float:
    """A step's mean FLOPs in matrix products, for one pair. `vit` is the backbone as loaded."""
    with torch.device("meta"):
        terms = [term.build(name) for name, term in config.loss.active().items()]
        modules = [term.make_head(vit.embed_dim, None) for term in terms]
    heads = sum(_weights(module) for module in modules if module)
    skips_patches = not config.loss.reads_patches and can_skip_patches(vit)
    # No gradient goes back through the blocks before the first adapter.
    depth = len(vit.blocks)
    adapted = min(depth, (config.adapters and config.adapters.blocks) or depth) / depth

    def cost(crops: CropsConfig, rank: int, backward: bool) -> float:
        patches = (crops.size // patch_size(vit)) ** 2
        tokens = patches + vit.num_prefix_tokens

        def in_blocks(size: Callable[[nn.Linear], int]) -> int:
            total, last_mlp = (
                sum(size(layer) for layer in part.modules() if isinstance(layer, nn.Linear))
                for part in (vit.blocks, vit.blocks[-1].mlp)
            )
            return tokens * total - (tokens - 1) * last_mlp * skips_patches

        dense = in_blocks(lambda layer: layer.weight.numel())
        low_rank = adapted * in_blocks(lambda layer: rank * sum(layer.weight.shape))
        attention = 2 * tokens**2 * vit.embed_dim * len(vit.blocks)
        embedding = patches * _weights(vit.patch_embed)
        products = dense + low_rank + attention + heads + embedding
        if backward:  # Once more for the inputs' gradients, and once for the weights'.
            backbone = 0 if rank else dense + embedding
            products += 2 * (low_rank + adapted * attention + heads) + adapted * dense + backbone
        return 2.0 * crops.count * products

    rank = config.adapters.rank if config.adapters else 0
    return statistics.mean(
        cost(views.teacher, rank * config.teacher.uses_ema, backward=False)
        + sum(cost(crops, rank, backward=True) for crops in views.student)
        for views in config.views.cycle
    )


def _weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters() if weight.ndim > 1)


@torch.no_grad()
def peak_flops(device: torch.device, bf16: bool) -> float:
    """The best FLOP/s of one large matrix product, with the kernels that training uses."""
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.rand(side, side, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)

    def time_once() -> float:
        synchronize(device)
        started = time.perf_counter()
        with autocast(device, bf16):
            functional.linear(matrix, matrix)
        synchronize(device)
        return time.perf_counter() - started

    best = time_once()  # The first call sets the library up.
    end = time.perf_counter() + PEAK_TIMING_S
    while time.perf_counter() < end:
        best = min(best, time_once())
    return 2 * side**3 / best


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


class StepTimer:
    """A stopwatch for the steps between two log records, and their waits for data."""

    def __init__(self) -> None:
        self.started = time.perf_counter()
        self.waited = 0.0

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
        self.started = now
        self.waited = 0.0
        return lap
