"""DINOv2 weights as Meta publishes them for transformers, renamed for timm."""

from typing import Any

import torch
from torch import Tensor

from invar.errors import InvarError

MODEL_TYPES = ("dinov2", "dinov2_with_registers")
SIZES = {384: "small", 768: "base", 1024: "large"}
DEPTHS = {384: 12, 768: 12, 1024: 24}
_RENAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.register_tokens": "reg_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def architecture(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """timm's name and arguments for the model that a transformers config describes."""
    if config.get("hidden_size") not in SIZES:
        raise InvarError("Only DINOv2 small, base and large load in this layout. Use timm's copy.")
    registers = "_reg4" if config.get("num_register_tokens") else ""
    depth = config.get("num_hidden_layers")
    model_args = {} if depth in (None, DEPTHS[config["hidden_size"]]) else {"depth": depth}
    return f"vit_{SIZES[config['hidden_size']]}_patch14{registers}_dinov2", model_args


def to_timm(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename a state dict, and join its query, key and value projections."""
    renamed = {}
    for name, tensor in weights.items():
        if ".attention.query." in name:
            parts = [weights[name.replace("query", part)] for part in ("query", "key", "value")]
            tensor = torch.cat(parts)
            name = name.replace("attention.attention.query", "attn.qkv")
        elif ".attention.attention." in name or name.endswith("mask_token"):
            continue
        for old, new in _RENAMES.items():
            name = name.replace(old, new)
        renamed[name] = tensor
    if "reg_token" in renamed:  # With registers, timm has no position embedding for CLS.
        renamed["cls_token"] = renamed["cls_token"] + renamed["pos_embed"][:, :1]
        renamed["pos_embed"] = renamed["pos_embed"][:, 1:]
    return renamed
