"""Any timm ViT in a form that can be traced, with all that depends on the frame size constant."""

from typing import Any

import timm
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from invar._utils.compat import simplify_block_for_onnx
from invar.encoder.onnx.stem import Resize
from invar.encoder.vit import Backbone, normalize, run_vit


class StaticEncoder(nn.Module):
    """The encoder for one frame size, with its resize as two matrix products."""

    def __init__(self, backbone: Backbone, resize: Resize) -> None:
        super().__init__()
        self.vit = _fixed_size_vit(backbone, *resize.new)
        self.resize = resize
        self.eval().requires_grad_(False)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Encode (B, H, W, 3) uint8 frames. Returns the CLS and patch tokens."""
        # The cast comes first, since it is all that TensorRT does with uint8.
        pixels = normalize(frames.float().permute(0, 3, 1, 2) / 255)
        if self.resize.old != self.resize.new:
            pixels = self.resize.rows @ pixels @ self.resize.columns.T
        cls, patches = run_vit(self.vit, pixels)
        return cls, patches


def _fixed_size_vit(backbone: Backbone, height: int, width: int) -> Any:
    """A copy of the ViT whose position embeddings are already resampled for this size."""
    source: Any = backbone.vit
    fixed = backbone.model_args | {"img_size": (height, width), "dynamic_img_size": False}
    vit = timm.model_entrypoint(backbone.architecture)(pretrained=False, num_classes=0, **fixed)
    weights = source.state_dict()
    if "pos_embed" in weights:
        weights["pos_embed"] = resample_abs_pos_embed(
            weights["pos_embed"],
            new_size=vit.patch_embed.grid_size,
            old_size=source.patch_embed.grid_size,
            num_prefix_tokens=0 if vit.no_embed_class else vit.num_prefix_tokens,
        )
    vit.load_state_dict(weights)
    for block in vit.blocks:
        simplify_block_for_onnx(block)
    return vit
