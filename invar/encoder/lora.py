"""Low-rank adapters: the backbone stays as it is, and each linear layer learns a correction."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class LoraLinear(nn.Module):
    """Stands in for a linear layer, whose weights keep their names."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.down = nn.Parameter(torch.randn(rank, layer.in_features) / layer.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, tokens: Tensor) -> Tensor:
        correction = functional.linear(functional.linear(tokens, self.down), self.up)
        return functional.linear(tokens, self.weight, self.bias) + correction


def add_lora(vit: Any, rank: int, blocks: int | None = None) -> None:
    vit.requires_grad_(False)
    for parent in list(vit.blocks[-(blocks or 0) :].modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, LoraLinear(layer, rank))


def merged_vit_state(network: dict[str, Tensor]) -> dict[str, Tensor]:
    """From a network's state: its ViT, with any adapters folded into their layers."""
    weights = {k.removeprefix("vit."): v for k, v in network.items() if k.startswith("vit.")}
    for layer in [name.removesuffix(".up") for name in weights if name.endswith(".up")]:
        correction = weights.pop(f"{layer}.up") @ weights.pop(f"{layer}.down")
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"] + correction
    return weights
