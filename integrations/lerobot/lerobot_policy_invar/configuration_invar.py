"""The config of `--policy.type=invar`."""

from dataclasses import dataclass, field

from lerobot.configs import NormalizationMode, PreTrainedConfig
from lerobot.policies.act.configuration_act import ACTConfig

from invar.encoder.frames import MAX_SIDE


@PreTrainedConfig.register_subclass("invar")
@dataclass
class InvarConfig(ACTConfig):
    """ACT's config, with an invar encoder. The fields for ACT's ResNet have no effect."""

    # The encoder may be any name or folder that `invar.load` takes.
    encoder: str = "invar-small-v3"
    # Frames are resized until their shorter side is this, and never cropped. 0 leaves them alone.
    image_size: int = 224
    # Training fills this in, so that a checkpoint opens without the encoder's own folder.
    encoder_record: str | None = None

    pretrained_backbone_weights: str | None = None
    normalization_mapping: dict[str, NormalizationMode] = field(
        default_factory=lambda: {
            "VISUAL": NormalizationMode.IDENTITY,
            "STATE": NormalizationMode.MEAN_STD,
            "ACTION": NormalizationMode.MEAN_STD,
        }
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.image_size <= MAX_SIDE:
            raise ValueError(f"image_size is {self.image_size}. Give one from 0 to {MAX_SIDE}.")
        if self.normalization_mapping.get("VISUAL", "IDENTITY") != NormalizationMode.IDENTITY:
            raise ValueError(
                "The encoder normalizes frames itself. Set VISUAL to IDENTITY in "
                "normalization_mapping."
            )

    def validate_features(self) -> None:
        if not self.image_features:
            raise ValueError("This dataset has no camera to encode. Use --policy.type=act.")
