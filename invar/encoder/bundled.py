"""Encoders that come with the package: low-rank corrections to a backbone that is downloaded."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from invar._utils.files import Format, read_text
from invar.encoder.saving import CARD, CONFIG
from invar.encoder.vit import Backbone, weights_hash
from invar.errors import InvarError

FOLDER = Path(__file__).with_name("weights")
ADAPTERS = "adapters.safetensors"
FORMAT = Format("adapters", 1, ("weights", "revision", "training"))
MAX_BYTES = 8_000_000

Loader = Callable[[str, str | None], Backbone]  # from a name and a revision


def names() -> list[str]:
    return sorted(path.parent.name for path in FOLDER.glob(f"*/{CONFIG}"))


def load(name: str, load_backbone: Loader) -> Backbone:
    config = FORMAT.read(FOLDER / name / CONFIG)
    earlier = config.get("continues")  # a bundled encoder, which these adapters correct in turn
    backbone = (
        load(earlier, load_backbone) if earlier else _backbone_of(name, config, load_backbone)
    )
    damaged = InvarError(f"{FOLDER / name} is damaged. Install invar again.")
    try:
        merge_lora(backbone.vit, load_file(FOLDER / name / ADAPTERS))
    except (OSError, SafetensorError, KeyError, AttributeError, RuntimeError):
        raise damaged from None
    if weights_hash(backbone.vit) != config["weights"]:
        raise damaged
    card = read_text(FOLDER / name / CARD)
    return replace(backbone, name=name, training=config["training"], card=card)


def _backbone_of(name: str, config: dict[str, Any], load_backbone: Loader) -> Backbone:
    origin, wanted = config["training"]["backbone"], config["training"]["backbone_weights"]
    # The main branch first, since a mirror or an offline cache may hold nothing else.
    revisions, errors = (None, config["revision"]), []
    for revision in revisions:
        try:
            if weights_hash((backbone := load_backbone(origin, revision)).vit) == wanted:
                return backbone
        except InvarError as error:
            errors.append(error)
    if len(errors) < len(revisions):
        raise InvarError(
            f"{origin} is not the model that {name} was trained from. Move any folder of that "
            "name out of the way, or delete the model from the Hugging Face cache."
        )
    cause = str(errors[0]).split(". ")[0]  # its fix would give the backbone, untrained
    raise InvarError(
        f"{name} is built on {origin}. {cause}. Check the network. For a machine with none, run "
        f"`invar export {name} --out FOLDER` on one that has."
    )


@torch.no_grad()
def merge_lora(vit: torch.nn.Module, adapters: Mapping[str, Tensor]) -> None:
    """Add each layer's `up @ down` to its weight.

    The factors are fp16, so fp64 holds their sums exactly, and every machine gets the same bits.
    """
    for layer in (name.removesuffix(".up") for name in adapters if name.endswith(".up")):
        weight = vit.get_parameter(f"{layer}.weight")
        up, down = (adapters[f"{layer}.{factor}"].double() for factor in ("up", "down"))
        weight.copy_(weight.double() + up @ down)
