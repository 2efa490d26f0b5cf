"""DINOv3 ViT weights in the layout of transformers, renamed for timm."""

from typing import Any

import torch
from torch import Tensor

from invar.errors import InvarError

MODEL_TYPES = ("dinov3_vit",)
# The keys are the width, and whether the MLP is gated (SwiGLU).
SIZES = {
    (384, False): "small",
    (384, True): "small_plus",
    (768, False): "base",
    (1024, False): "large",
    (1280, True): "huge_plus",
    (4096, True): "7b",
}
# timm's architectures fix these, and no weight's shape would show that a config differs.
_FIXED = {"layer_norm_eps": 1e-5, "key_bias": False}
_RENAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.register_tokens": "reg_token",
    "embeddings.patch_embeddings": "patch_embed.proj",
    "layer_scale1.lambda1": "gamma_1",
    "layer_scale2.lambda1": "gamma_2",
    "layer.": "blocks.",
    "attention.q_proj.weight": "attn.qkv.weight",
    "attention.q_proj.bias": "attn.q_bias",
    "attention.v_proj.bias": "attn.v_bias",
    "attention.o_proj": "attn.proj",
    "gate_proj": "fc1_g",
    "down_proj": "fc2",
}


def architecture(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """timm's name and arguments for the model that a transformers config describes."""
    is_gated = bool(config.get("use_gated_mlp"))
    size = SIZES.get((config.get("hidden_size", 0), is_gated))
    if not size:
        raise InvarError("Only DINOv3's published ViT widths load in the layout of transformers.")
    for key, value in (_FIXED | {"hidden_act": "silu" if is_gated else "gelu"}).items():
        if config.get(key, value) != value:
            raise InvarError(f"This DINOv3 has {key}={config[key]!r}. Only {value!r} is supported.")
    names = {
        "num_hidden_layers": "depth",
        "num_attention_heads": "num_heads",
        "num_register_tokens": "num_reg_tokens",
        "rope_theta": "rope_temperature",
        "patch_size": "patch_size",
    }
    model_args = {ours: config[theirs] for theirs, ours in names.items() if theirs in config}
    biases = "_qkvb" if config.get("query_bias", True) else ""
    return f"vit_{size}_patch16_dinov3{biases}", model_args


def to_timm(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename a state dict, and join its query, key and value projections."""
    is_gated = any("gate_proj" in name for name in weights)
    renames = _RENAMES | {"up_proj": "fc1_x" if is_gated else "fc1"}
    renamed = {}
    for name, tensor in weights.items():
        if name.endswith("q_proj.weight"):
            tensor = torch.cat([weights[name.replace("q_proj", f"{x}_proj")] for x in "qkv"])
        elif name.endswith(("k_proj.weight", "v_proj.weight", "mask_token")) or not tensor.numel():
            continue
        name = name.removeprefix("model.")
        for old, new in renames.items():
            name = name.replace(old, new)
        renamed[name] = tensor
    return renamed
