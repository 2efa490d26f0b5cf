"""An encoder for one frame size, in which all that depends on the size is a constant.

Inference engines then meet no interpolation and no trigonometry, which some of them get wrong.
"""

from typing import Any

import timm
import torch
from timm.layers import LayerScale, resample_abs_pos_embed
from timm.models.eva import EvaBlock
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from invar.encoder.frames import fit_to_grid
from invar.encoder.vit import MEAN, STD, Backbone, patch_size, run_vit


class StaticEncoder(nn.Module):
    down: Tensor | None
    across: Tensor | None
    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, size: tuple[int, int]) -> None:
        super().__init__()
        height, width = fit_to_grid(torch.empty(1, 1, *size), patch_size(backbone.vit)).shape[2:]
        self.vit = _rebuilt(backbone, height, width)
        self.register_buffer("down", _resizing(size[0], height))
        self.register_buffer("across", _resizing(size[1], width))
        self.register_buffer("mean", 255 * torch.tensor(MEAN).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(STD).view(3, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H, W, 3) uint8 to CLS and patches."""
        # The cast comes first, since it is all that TensorRT does with uint8.
        pixels = (frames.float().permute(0, 3, 1, 2) - self.mean) / self.std
        if self.down is not None:
            pixels = self.down @ pixels
        if self.across is not None:
            pixels = pixels @ self.across.T
        cls, patches = run_vit(self.vit, pixels)
        return cls, patches


def _resizing(old: int, new: int) -> Tensor | None:
    """The (new, old) matrix that resizes one axis as `fit_to_grid` does."""
    if old == new:
        return None
    identity = torch.eye(old)[None, None]
    return functional.interpolate(identity, (new, old), mode="bilinear", antialias=True)[0, 0]


def _rebuilt(backbone: Backbone, height: int, width: int) -> Any:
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
        if isinstance(block, Block | EvaBlock):
            _streamline(block)
    return vit


class _Gelu(nn.Module):
    """In the order that ONNX Runtime recognises and fuses. torch exports it in another."""

    def forward(self, x: Tensor) -> Tensor:
        return x * (torch.erf(x / 2**0.5) + 1) * 0.5


@torch.no_grad()
def _streamline(block: Any) -> None:
    """The same function in fewer passes over memory."""
    block.attn.fused_attn = False
    if getattr(getattr(block.mlp, "act", None), "approximate", None) == "none":
        block.mlp.act = _Gelu()
    for number, last in enumerate((block.attn.proj, block.mlp.fc2), 1):
        if isinstance(scale := getattr(block, f"ls{number}", None), LayerScale):
            _scale_outputs(last, scale.gamma)
            setattr(block, f"ls{number}", nn.Identity())


def _scale_outputs(layer: Any, scale: Tensor) -> None:
    layer.weight *= scale[:, None]
    if layer.bias is not None:
        layer.bias *= scale
