"""The encoder that a probe scores, and the backbone that it is compared with."""

from dataclasses import dataclass

import torch

from invar.encoder import Encoder
from invar.encoder.loading import check_device, load_backbone
from invar.encoder.vit import Backbone, weights_hash
from invar.errors import InvarError


@dataclass(frozen=True)
class Subject:
    name: str
    weights: str  # their hash
    encoder: Encoder


def load_subjects(
    name: str, baseline: str | None = None, device: str | None = None
) -> tuple[Subject, Subject]:
    """The encoder and its backbone, or `baseline` if given. An untrained one is its own."""
    where = check_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))

    def subject(label: str, backbone: Backbone) -> Subject:
        return Subject(label, weights_hash(backbone.vit), Encoder(backbone.vit).to(where))

    loaded = load_backbone(name)
    scored = subject(name, loaded)
    if baseline:
        return scored, subject(baseline, load_backbone(baseline))
    if not loaded.training:
        return scored, scored
    origin, fix = loaded.training["backbone"], "Name a copy of it with --backbone."
    try:
        backbone = subject(origin, load_backbone(origin))
    except InvarError as error:
        raise InvarError(f"The backbone of {name} cannot be loaded. {error} {fix}") from None
    if backbone.weights != loaded.training["backbone_weights"]:
        raise InvarError(f"{origin} has changed since {name} was trained from it. {fix}")
    return scored, backbone
