"""Where the CLS token looks in a ViT's last block."""

from typing import Any

from torch import Tensor

from invar.encoder.encoder import Encoder
from invar.encoder.vit import Features


def attend(encoder: Encoder, frames: Any) -> tuple[Features, Tensor]:
    """The features of a small batch, and (B, h, w): each patch's attention, averaged over heads."""
    vit, seen = encoder.vit, []
    layer = vit.blocks[-1].attn
    # The fused kernel never holds the weights. The plain path passes them through its dropout.
    hook = layer.attn_drop.register_forward_hook(lambda _, __, weights: seen.append(weights))
    was_fused, layer.fused_attn = layer.fused_attn, False
    try:
        features = encoder(frames)
    finally:
        layer.fused_attn = was_fused
        hook.remove()
    weights = seen[0].mean(dim=1)  # (B, queries, keys)
    queries = weights if vit.cls_token is None else weights[:, :1]
    on_patches = queries.mean(dim=1)[:, vit.num_prefix_tokens :]
    return features, on_patches.view(features.patches.shape[:3])
