"""LoRA: the backbone stays frozen, and each linear layer learns a low-rank correction.

    y = W x + b + up @ down @ x

Hu et al. 2021, "LoRA: Low-Rank Adaptation of Large Language Models". This is our own code because
the layers must keep their names, so that a checkpoint merges into a plain timm ViT.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class LoraLinear(nn.Module):
    """A linear layer with a LoRA adapter. `up` starts at zero, so at first it changes nothing."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight = layer.weight
        self.bias = layer.bias
        self.down = nn.Parameter(torch.randn(rank, layer.in_features) / layer.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, tokens: Tensor) -> Tensor:
        correction = functional.linear(functional.linear(tokens, self.down), self.up)
        return functional.linear(tokens, self.weight, self.bias) + correction


def add_lora(vit: Any, rank: int, blocks: int | None = None) -> None:
    """Freeze `vit`, and adapt each linear layer in its last `blocks` blocks, or in all of them."""
    vit.requires_grad_(False)
    for parent in list(vit.blocks[-(blocks or 0) :].modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, LoraLinear(layer, rank))


def lora_factors(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The adapters alone from a student's or teacher's state, by their names in the ViT."""
    return {k.removeprefix("vit."): v for k, v in state.items() if k.endswith((".up", ".down"))}


def merge_lora_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The ViT's weights from a student's or teacher's state, with any LoRA adapters merged in."""
    weights = {k.removeprefix("vit."): v for k, v in state.items() if k.startswith("vit.")}
    for layer in [name.removesuffix(".up") for name in weights if name.endswith(".up")]:
        correction = weights.pop(f"{layer}.up") @ weights.pop(f"{layer}.down")
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"] + correction
    return weights
