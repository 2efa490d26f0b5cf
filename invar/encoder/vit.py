"""Any timm ViT behind one interface: normalised pixels in, CLS and a grid of patches out."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import timm
import torch
from einops import rearrange
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import PatchEmbed
from timm.models import Eva, VisionTransformer
from torch import Tensor, nn

from invar.errors import InvarError, first_line

MEAN, STD = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD


class Features(NamedTuple):
    """What the encoder sees in each frame."""

    cls: Tensor
    """(..., dim): the whole frame."""
    patches: Tensor
    """(..., h, w, dim): one for each `patch_size` pixels."""


@dataclass(frozen=True)
class Backbone:
    """A timm ViT, all that is needed to build it again, and where its weights came from."""

    vit: nn.Module
    architecture: str
    model_args: dict[str, Any]
    name: str
    licence: str
    licence_text: str | None = None
    training: dict[str, Any] | None = None  # None if invar has not trained it
    card: str | None = None  # in place of the one that would be written for it

    @property
    def real_episodes(self) -> frozenset[str]:
        """Hashes of the twins' episodes and frames that it trained on, which must not be scored."""
        return frozenset((self.training or {}).get("real_episodes", ()))


def build_vit(architecture: str, model_args: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """An untrained ViT without a classifier that takes any size, and the arguments for it."""
    if not timm.is_model(architecture):
        raise InvarError(f"timm {timm.__version__} has no '{architecture}'. Upgrade timm.")
    not_a_vit = f"'{architecture}' is not a plain ViT. Try facebook/dinov2-small."
    # transformers passes num_classes itself, and fails if a stored config has it too.
    model_args = {k: v for k, v in model_args.items() if k != "num_classes"}
    model_args |= {"dynamic_img_size": True}
    if "dinov3" in architecture:
        model_args |= {"global_pool": "token"}  # timm's default there is the mean patch
    try:
        # Not `create_model`, whose arguments could make a stored config load other files.
        vit = timm.model_entrypoint(architecture)(pretrained=False, num_classes=0, **model_args)
    except (TypeError, ValueError, AssertionError) as error:
        raise InvarError(f"{not_a_vit} (timm says: {first_line(error)}.)") from None
    if not (isinstance(vit, VisionTransformer | Eva) and isinstance(vit.patch_embed, PatchEmbed)):
        raise InvarError(not_a_vit)
    # Without this, timm would open an export at 224 px and resample its position table.
    return vit, model_args | {"img_size": list(vit.patch_embed.img_size)}


def patch_size(vit: Any) -> int:
    return vit.patch_embed.patch_size[0]


def normalise(pixels: Tensor) -> Tensor:
    """(..., 3, H, W) in [0, 1] to what every ViT here takes."""
    channels = zip(pixels.unbind(-3), MEAN, STD, strict=True)
    return torch.stack([(channel - mean) / std for channel, mean, std in channels], dim=-3)


def run_vit(vit: Any, pixels: Tensor) -> Features:
    """(B, 3, H, W), normalised, with sides that are multiples of the patch size."""
    tokens = vit.forward_features(pixels)  # (B, prefix + h * w, D)
    patches = tokens[:, vit.num_prefix_tokens :]  # registers are among the prefix
    cls = patches.mean(dim=1) if vit.cls_token is None else tokens[:, 0]
    rows = pixels.shape[-2] // patch_size(vit)
    return Features(cls, rearrange(patches, "b (h w) d -> b h w d", h=rows))


@torch.no_grad()
def adopt_imagenet_normalisation(vit: Any, mean: Any, std: Any) -> None:
    """Fold a ViT's own normalisation into its first layer. Its features do not change."""
    if tuple(mean) == MEAN and tuple(std) == STD:
        return
    mean, std, our_mean, our_std = (torch.tensor(x).view(3, 1, 1) for x in (mean, std, MEAN, STD))
    layer = vit.patch_embed.proj
    shift = (layer.weight * (our_mean - mean) / std).sum(dim=(1, 2, 3))
    layer.weight *= our_std / std
    if layer.bias is not None:
        layer.bias += shift
    else:
        vit.pos_embed[:, -vit.patch_embed.num_patches :] += shift


def weights_hash(vit: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(vit.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.float().cpu().contiguous().numpy())
    return digest.hexdigest()[:16]
