"""DINOv2 weights as Meta publishes them for transformers, renamed for timm."""

from typing import Any

import torch
from torch import Tensor

from invar.errors import InvarError

MODEL_TYPES = ("dinov2", "dinov2_with_registers")
ARCHITECTURES = {
    384: "vit_small_patch14_dinov2",
    768: "vit_base_patch14_dinov2",
    1024: "vit_large_patch14_dinov2",
}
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


def architecture(config: dict[str, Any]) -> str:
    if config.get("hidden_size") not in ARCHITECTURES:
        raise InvarError("Of DINOv2 in this layout, invar reads small, base and large. Use timm's.")
    name = ARCHITECTURES[config["hidden_size"]]
    return name.replace("_dinov2", "_reg4_dinov2") if config.get("num_register_tokens") else name


def to_timm(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in weights.items():
        if ".attention.query." in name:
            parts = [weights[name.replace("query", part)] for part in ("query", "key", "value")]
            name, tensor = name.replace("attention.attention.query", "attn.qkv"), torch.cat(parts)
        elif ".attention.attention." in name or name.endswith("mask_token"):
            continue
        for old, new in _RENAMES.items():
            name = name.replace(old, new)
        renamed[name] = tensor
    if "reg_token" in renamed:  # timm's position table then has no row for the CLS token
        renamed["cls_token"] = renamed["cls_token"] + renamed["pos_embed"][:, :1]
        renamed["pos_embed"] = renamed["pos_embed"][:, 1:]
    return renamed
