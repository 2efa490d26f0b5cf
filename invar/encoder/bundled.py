"""Encoders that come with the package, as LoRA factors to merge into a downloaded backbone."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NotRequired, TypedDict

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from invar._utils.files import Format, read_text
from invar.encoder.saving import CARD, CONFIG
from invar.encoder.vit import Backbone, TrainingRecord, weights_hash
from invar.errors import InvarError


class BundledConfig(TypedDict):
    """The `config.json` beside a bundled encoder's LoRA factors."""

    weights: str
    """The hash of the weights once the factors are merged."""
    revision: str
    """The backbone's commit on the Hub."""
    training: TrainingRecord
    continues: NotRequired[str]
    """Another bundled encoder, whose factors are merged first."""


RECOMMENDED = "invar-small-v3"
FOLDER = Path(__file__).with_name("weights")
ADAPTERS = "adapters.safetensors"
FORMAT = Format[BundledConfig]("adapters", 1, ("weights", "revision", "training"))

BackboneLoader = Callable[[str, str | None], Backbone]  # It takes a name and a revision.


def names() -> list[str]:
    return sorted(path.parent.name for path in FOLDER.glob(f"*/{CONFIG}"))


def name_of(weights: str) -> str | None:
    """The bundled encoder whose weights have this hash, wherever they were loaded from."""
    hashes = {FORMAT.read(FOLDER / name / CONFIG)["weights"]: name for name in names()}
    return hashes.get(weights)


def load(name: str, load_backbone: BackboneLoader) -> Backbone:
    """Merge the LoRA factors of `name` into its backbone, and check the hash of the result."""
    config = FORMAT.read(FOLDER / name / CONFIG)
    if "continues" in config:
        backbone = load(config["continues"], load_backbone)
    else:
        backbone = _load_original(name, config, load_backbone)
    damaged = InvarError(f"{FOLDER / name} is damaged. Install invar again.")
    try:
        merge_lora(backbone.vit, load_file(FOLDER / name / ADAPTERS))
    except (OSError, SafetensorError, KeyError, AttributeError, RuntimeError):
        raise damaged from None
    if weights_hash(backbone.vit) != config["weights"]:
        raise damaged
    card = read_text(FOLDER / name / CARD)
    return replace(backbone, name=name, training=config["training"], card=card)


def _load_original(name: str, config: BundledConfig, load_backbone: BackboneLoader) -> Backbone:
    """Load the backbone that `name` was trained from, at a revision with the same weights."""
    origin = config["training"]["backbone"]
    # The main branch comes first, since a mirror or an offline cache may hold nothing else.
    revisions = (None, config["revision"])
    errors = []
    for revision in revisions:
        try:
            backbone = load_backbone(origin, revision)
            if weights_hash(backbone.vit) == config["training"]["backbone_weights"]:
                return backbone
        except InvarError as error:
            errors.append(error)
    if len(errors) < len(revisions):
        raise InvarError(
            f"{origin} is not the model that {name} was trained from. Move any folder of that "
            "name out of the way, or delete the model from the Hugging Face cache."
        )
    # The rest of that message suggests a fix that would give the backbone without the factors.
    cause = str(errors[0]).split(". ")[0]
    raise InvarError(
        f"{name} is built on {origin}. {cause}. Check the network. For a machine with none, run "
        f"`invar export {name} --out FOLDER` on one that has, and give that folder in its place."
    )


@torch.no_grad()
def merge_lora(vit: torch.nn.Module, adapters: Mapping[str, Tensor]) -> None:
    """Merge LoRA factors into the ViT, in place: each layer's weight W becomes W + up @ down.

    The factors are fp16, so fp64 holds their sums exactly, and every machine gets the same bits.
    A training checkpoint's fp32 factors are merged by `merge_lora_state`, in lora.py.
    """
    for layer in (name.removesuffix(".up") for name in adapters if name.endswith(".up")):
        weight = vit.get_parameter(f"{layer}.weight")
        up, down = (adapters[f"{layer}.{factor}"].double() for factor in ("up", "down"))
        weight.copy_(weight.double() + up @ down)
