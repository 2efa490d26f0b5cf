"""An encoder for ONNX export, in which all that depends on the frame size is a constant.

Inference engines then meet no interpolation and no trigonometry, which some of them get wrong.
"""

from typing import Any

import timm
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn
from torch.nn import functional

from invar._utils.compat import simplify_block_for_onnx
from invar.encoder.frames import fit_to_grid
from invar.encoder.vit import Backbone, normalize, patch_size, run_vit


class StaticEncoder(nn.Module):
    """The encoder for one (height, width), with its resize as two matrix products."""

    resize_rows: Tensor | None
    resize_columns: Tensor | None

    def __init__(self, backbone: Backbone, size: tuple[int, int]) -> None:
        super().__init__()
        height, width = fit_to_grid(torch.empty(1, 1, *size), patch_size(backbone.vit)).shape[2:]
        self.vit = _fixed_size_vit(backbone, height, width)
        self.register_buffer("resize_rows", _resize_matrix(size[0], height))
        self.register_buffer("resize_columns", _resize_matrix(size[1], width))
        self.eval().requires_grad_(False)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Encode (B, H, W, 3) uint8 frames. Returns the CLS and patch tokens."""
        # The cast comes first, since it is all that TensorRT does with uint8.
        pixels = normalize(frames.float().permute(0, 3, 1, 2) / 255)
        if self.resize_rows is not None:
            pixels = self.resize_rows @ pixels
        if self.resize_columns is not None:
            pixels = pixels @ self.resize_columns.T
        cls, patches = run_vit(self.vit, pixels)
        return cls, patches


def _resize_matrix(old: int, new: int) -> Tensor | None:
    """The (new, old) matrix that resizes one axis as `fit_to_grid` does."""
    if old == new:
        return None
    identity = torch.eye(old)[None, None]
    return functional.interpolate(identity, (new, old), mode="bilinear", antialias=True)[0, 0]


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
