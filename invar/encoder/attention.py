"""The CLS token's attention map in a ViT's last block."""

from typing import Any

from torch import Tensor

from invar.encoder.encoder import Encoder
from invar.encoder.vit import Features


def encode_with_attention(encoder: Encoder, frames: Any) -> tuple[Features, Tensor]:
    """Encode a small batch, and return its attention maps too: (B, h, w), averaged over heads."""
    vit = encoder.vit
    captured = []
    layer = vit.blocks[-1].attn
    # The fused kernel never forms the weights. The unfused path passes them through dropout.
    hook = layer.attn_drop.register_forward_hook(lambda _, __, weights: captured.append(weights))
    was_fused = layer.fused_attn
    layer.fused_attn = False
    try:
        features = encoder(frames)
    finally:
        layer.fused_attn = was_fused
        hook.remove()
    weights = captured[0].mean(dim=1)  # (B, queries, keys)
    queries = weights if vit.cls_token is None else weights[:, :1]
    on_patches = queries.mean(dim=1)[:, vit.num_prefix_tokens :]
    return features, on_patches.view(features.patches.shape[:3])
