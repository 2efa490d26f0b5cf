"""LeRobot's ACT policy, with a frozen invar encoder in place of its ResNet."""

import json
from pathlib import Path
from typing import Any, Self, TypedDict

from lerobot.policies.act.modeling_act import ACTPolicy
from torch import Tensor, nn
from torch.nn import functional

from invar import Encoder, InvarError
from invar._utils.files import Format
from invar.encoder.frames import to_unit_range
from invar.encoder.loading import load_backbone
from invar.encoder.vit import build_vit, weights_hash
from lerobot_policy_invar.configuration_invar import InvarConfig


class EncoderRecord(TypedDict):
    """What a checkpoint stores record its encoder, to build it again without its folder."""

    name: str
    weights: str
    architecture: str
    model_args: dict[str, Any]


FORMAT = Format[EncoderRecord]("lerobot-encoder", 1, tuple(EncoderRecord.__annotations__))


class FeatureMap(nn.Module):
    """The encoder, in the form that ACT expects of its ResNet."""

    def __init__(self, encoder: Encoder, shorter_side: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.shorter_side = shorter_side

    def forward(self, frames: Tensor) -> dict[str, Tensor]:
        frames = to_unit_range(frames, (0, 1))
        if self.shorter_side:
            patch = self.encoder.patch_size
            scale = self.shorter_side / min(frames.shape[-2:])
            size = [max(1, round(side * scale / patch)) * patch for side in frames.shape[-2:]]
            frames = functional.interpolate(frames, size, mode="bilinear", antialias=True)
        return {"feature_map": self.encoder(frames).patches.permute(0, 3, 1, 2)}


class InvarPolicy(ACTPolicy):
    """ACT on the patch tokens of a frozen invar encoder."""

    config_class = InvarConfig
    name = "invar"

    def __init__(self, config: InvarConfig, from_checkpoint: bool = False, **options: Any) -> None:
        super().__init__(config, **options)
        encoder = Encoder(_vit(config, from_checkpoint), input_range=(0, 1))
        self.model.backbone = FeatureMap(encoder, config.image_size)
        self.model.encoder_img_feat_input_proj = nn.Conv2d(encoder.dim, config.dim_model, 1)

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: str | Path, **options: Any) -> Self:
        # Loading is strict, since a missing weight would leave the encoder random.
        options |= {"from_checkpoint": True, "strict": True}
        return super().from_pretrained(pretrained_name_or_path, **options)

    def get_optim_params(self) -> list[dict[str, Any]]:
        return [{"params": [weight for weight in self.parameters() if weight.requires_grad]}]


def _vit(config: InvarConfig, from_checkpoint: bool) -> Any:
    """Load the ViT and record it in `config`, or build an empty one for a checkpoint to fill."""
    if config.encoder_record and from_checkpoint:
        record = FORMAT.check(json.loads(config.encoder_record), Path("config.json"))
        if record["name"] != config.encoder:
            raise InvarError(
                f"This policy was trained on {record['name']}, which it holds. Leave "
                "--policy.encoder out, or train a new one with --policy.type=invar."
            )
        return build_vit(record["architecture"], record["model_args"])[0]
    backbone = load_backbone(config.encoder)
    record = {
        "name": config.encoder,
        "weights": weights_hash(backbone.vit),
        "architecture": backbone.architecture,
        "model_args": backbone.model_args,
    }
    config.encoder_record = json.dumps(FORMAT.stamp(record))
    return backbone.vit
