"""The CLS token's attention map in a ViT's last block."""

from typing import Any

from torch import Tensor

from invar._utils.compat import captured_attention
from invar.encoder.encoder import Encoder
from invar.encoder.vit import Features


def encode_with_attention(encoder: Encoder, frames: Any) -> tuple[Features, Tensor]:
    """Encode a small batch, and return its attention maps too: (B, h, w), averaged over heads."""
    vit = encoder.vit
    with captured_attention(vit.blocks[-1]) as captured:
        features = encoder(frames)
    weights = captured[0].mean(dim=1)  # (B, queries, keys)
    queries = weights if vit.cls_token is None else weights[:, :1]
    on_patches = queries.mean(dim=1)[:, vit.num_prefix_tokens :]
    return features, on_patches.view(features.patches.shape[:3])
