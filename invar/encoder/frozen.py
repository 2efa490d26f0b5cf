"""Noticing that a frozen ViT's weights have been written over, as a policy's initializer may do.

An initializer picks tensors by their kind. The patch embedding and the first block hold every kind,
so a few values from each of their tensors are compared with those that were loaded.
"""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from invar.errors import InvarError

VALUES_PER_TENSOR = 8
TOLERANCE = 0.01  # A cast to bf16 changes a value by up to 0.4%.


def watch(vit: Any) -> None:
    """Take the present weights as the right ones, and likewise any state dict that is loaded."""
    if not hasattr(vit, "loaded_values"):
        vit.register_load_state_dict_post_hook(_remember)
    _remember(vit)


def check_unchanged(vit: Any) -> None:
    """Raise an error if the weights are no longer those that were loaded."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return
    values = _sample(vit)
    names = [name for name in values if name in vit.loaded_values]
    if not names or (values[names[0]].is_cuda and torch.cuda.is_current_stream_capturing()):
        return
    present = torch.cat([values[name] for name in names]).float().cpu()
    loaded = torch.cat([vit.loaded_values[name] for name in names])
    if not torch.allclose(present, loaded, rtol=TOLERANCE, atol=1e-6):
        raise InvarError(
            "The frozen encoder's weights have been overwritten, probably by a loop that "
            "initializes a policy's modules() or parameters(). Run that loop before you attach "
            "the encoder, or use policy.apply(init), which skips it."
        )


def _remember(vit: Any, _incompatible_keys: object = None) -> None:
    vit.loaded_values = {name: x.float().cpu().clone() for name, x in _sample(vit).items()}


def _sample(vit: Any) -> dict[str, Tensor]:
    """Tensors that are quantized, sharded or without data are left out."""
    named = chain(vit.patch_embed.named_parameters(), vit.blocks[0].named_parameters())
    return {
        name: weight.detach().flatten()[:VALUES_PER_TENSOR]
        for name, weight in named
        if type(weight) is nn.Parameter
        and weight.is_floating_point()
        and weight.numel() >= VALUES_PER_TENSOR
        and not weight.is_meta
    }
