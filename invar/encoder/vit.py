"""Any timm ViT behind one interface: normalized pixels in, CLS and a grid of patches out."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict

import timm
import torch
from einops import rearrange
from timm.layers import PatchEmbed
from timm.models import Eva, VisionTransformer
from torch import Tensor, nn

from invar.errors import InvarError, first_line

# These are ImageNet's channel statistics.
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Features(NamedTuple):
    """The encoder's output tokens for each frame."""

    cls: Tensor
    """(..., dim): the CLS token, which describes the whole frame."""
    patches: Tensor
    """(..., h, w, dim): a token for each square of `patch_size` pixels."""


class ValidationScores(TypedDict):
    """How a checkpoint scored on its run's main validation metric, beside its backbone."""

    metric: str
    score: float
    backbone_score: float
    is_worse: bool


class StageRecord(TypedDict):
    """One of the runs that trained an encoder, each from the adapters of the one before."""

    corpus: dict[str, Any]
    steps: int
    config: dict[str, Any]


class TrainingRecord(TypedDict):
    """How invar fine-tuned an encoder: from which backbone, on which data, with which config."""

    backbone: str
    backbone_weights: str
    corpus: dict[str, Any]
    steps: int
    strength: float
    network: str
    config: dict[str, Any]
    real_episodes: NotRequired[list[str]]
    trained_on: NotRequired[str]
    """Hashes of its training shards, pairs and pictures, with spaces between them."""
    base_model: NotRequired[str]
    """The nearest model on the Hub that it descends from."""
    bundled_ancestor: NotRequired[str]
    """The nearest bundled encoder that it descends from, whose card credits that one's data."""
    validation: NotRequired[ValidationScores]
    earlier_stages: NotRequired[list[StageRecord]]


def stages(training: TrainingRecord) -> list[StageRecord]:
    """Every run that trained an encoder's adapters, in order."""
    last = StageRecord(
        corpus=training["corpus"], steps=training["steps"], config=training.get("config", {})
    )
    return [*training.get("earlier_stages", []), last]


@dataclass(frozen=True)
class Backbone:
    """A timm ViT, all that is needed to build it again, and where its weights came from.

    Every field but `vit` is stored under its own name in a run's `run.json`.
    """

    vit: nn.Module
    architecture: str
    model_args: dict[str, Any]
    name: str
    licence: str
    licence_text: str | None = None
    training: TrainingRecord | None = None
    """None if invar has not trained it."""
    card: str | None = None
    """A model card to keep, in place of the one that would be generated."""

    @property
    def real_episodes(self) -> frozenset[str]:
        """Hashes of the twins' episodes and frames that it trained on, which must not be scored.

        Any of its anchor frames or photographs may be a copy of a twin's frame.
        """
        episodes = self.training.get("real_episodes", ()) if self.training else ()
        return self.trained_on.union(episodes)

    @property
    def trained_on(self) -> frozenset[str]:
        """Hashes of the data that it trained on, which must not be scored. See `data.overlap`."""
        if not self.training:
            return frozenset()
        corpora = (stage["corpus"].get("corpora", ()) for stage in stages(self.training))
        splits = (source["fingerprint"] for sources in corpora for source in sources)
        return frozenset([*self.training.get("trained_on", "").split(), *splits])


def build_vit(architecture: str, model_args: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Build an untrained, headless ViT for any input size. Returns it and its full arguments."""
    if not timm.is_model(architecture):
        raise InvarError(f"timm {timm.__version__} has no '{architecture}'. Upgrade timm.")
    not_a_vit = f"'{architecture}' is not a plain ViT. Try facebook/dinov2-small."
    # transformers passes num_classes itself, and fails if a stored config has it too.
    model_args = {key: value for key, value in model_args.items() if key != "num_classes"}
    model_args |= {"dynamic_img_size": True}
    if "dinov3" in architecture:
        model_args |= {"global_pool": "token"}  # By default, timm would average the patches.
    try:
        # Through `create_model`, the arguments in a stored config could load other files.
        vit = timm.model_entrypoint(architecture)(pretrained=False, num_classes=0, **model_args)
    except (TypeError, ValueError, AssertionError) as error:
        raise InvarError(f"{not_a_vit} (timm says: {first_line(error)}.)") from None
    if not (isinstance(vit, VisionTransformer | Eva) and isinstance(vit.patch_embed, PatchEmbed)):
        raise InvarError(not_a_vit)
    # Without this, timm would open an export at 224 px and resample its position table.
    return vit, model_args | {"img_size": list(vit.patch_embed.img_size)}


def patch_size(vit: Any) -> int:
    return vit.patch_embed.patch_size[0]


def normalize(pixels: Tensor) -> Tensor:
    """Apply ImageNet normalization to (..., 3, H, W) in [0, 1]. Every ViT here expects it."""
    channels = zip(pixels.unbind(-3), MEAN, STD, strict=True)
    return torch.stack([(channel - mean) / std for channel, mean, std in channels], dim=-3)


def run_vit(vit: Any, pixels: Tensor) -> Features:
    """Encode normalized pixels, (B, 3, H, W), whose sides are multiples of the patch size."""
    tokens = vit.forward_features(pixels)  # (B, prefix + h * w, D)
    patches = tokens[:, vit.num_prefix_tokens :]  # The prefix is CLS and the registers.
    cls = patches.mean(dim=1) if vit.cls_token is None else tokens[:, 0]
    rows = pixels.shape[-2] // patch_size(vit)
    return Features(cls, rearrange(patches, "b (h w) d -> b h w d", h=rows))


@torch.no_grad()
def fold_normalization(vit: Any, mean: Any, std: Any) -> None:
    """Rescale the patch embedding so that a ViT with another normalization takes ImageNet's."""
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
    """A short SHA-256 of the tensors' names and fp32 values, which identifies an encoder."""
    return tensors_hash(vit.state_dict())


def tensors_hash(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.float().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]
