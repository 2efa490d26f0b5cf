"""An encoder's folder, in timm's hub layout."""

import zipfile
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from invar._utils.files import (
    PARTIAL,
    Format,
    atomic,
    read_json,
    remove,
    sha256,
    write_json,
    write_text,
)
from invar._utils.folders import check_free
from invar.encoder.card import licence_text, model_card
from invar.encoder.vit import MEAN, STD, Backbone, weights_hash
from invar.errors import InvarError
from invar.version import __version__

CONFIG, WEIGHTS, CARD, LICENCE = "config.json", "model.safetensors", "README.md", "LICENSE"
ONNX = "onnx"  # the folder of graphs
FORMAT = Format("encoder", 1, ("weights", "training"))


def save_encoder(backbone: Backbone, out: Path) -> None:
    """Write the folder whole or not at all. One that holds the same weights is left as it is."""
    config = _config(backbone)
    texts = {CARD: model_card(backbone), LICENCE: licence_text(backbone)}
    check_free(out, CONFIG, "encoder")
    if (out / CONFIG).exists():
        stored = read_json(out / CONFIG).get("invar", {})
        if stored.get("weights") != config["invar"]["weights"]:
            raise InvarError(
                f"{out} already holds another model. Give --out a new or empty folder."
            )
        if (out / WEIGHTS).exists() and sha256(out / WEIGHTS) == stored.get("file_sha256"):
            for name in (name for name in texts if not (out / name).exists()):
                write_text(out / name, texts[name])
            return
        raise InvarError(
            f"{out} holds a damaged copy of this encoder. Delete it, and export again."
        )
    # Staged inside `out`, which may be a mount point or the working folder.
    staged = out / f".encoder{PARTIAL}"
    remove(staged)
    with atomic(staged) as folder:
        folder.mkdir()
        weights = {name: tensor.contiguous() for name, tensor in backbone.vit.state_dict().items()}
        save_file(weights, folder / WEIGHTS, metadata={"format": "pt"})
        config["invar"]["file_sha256"] = sha256(folder / WEIGHTS)
        write_json(folder / CONFIG, config)
        (folder / WEIGHTS).chmod((folder / CONFIG).stat().st_mode)  # safetensors makes it private
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    for name in (WEIGHTS, CARD, LICENCE, CONFIG):  # the last is what marks an encoder
        (staged / name).replace(out / name)
    staged.rmdir()


def check_graph(path: Path, weights: str) -> None:
    """A graph ends with its encoder's hash, so this finds one that is cut short too."""
    if weights.encode() not in path.read_bytes() or not zipfile.is_zipfile(
        path.with_suffix(".npz")
    ):
        raise InvarError(
            f"{path} or its .npz is damaged, or is another encoder's. Delete both, and export "
            "with --onnx again."
        )


def _config(backbone: Backbone) -> dict[str, Any]:
    vit: Any = backbone.vit
    return {
        "architecture": backbone.architecture,
        "num_classes": 0,
        "num_features": vit.embed_dim,
        "model_args": backbone.model_args,
        "pretrained_cfg": {
            "input_size": [3, *vit.patch_embed.img_size],
            "fixed_input_size": False,
            "interpolation": "bilinear",
            "crop_pct": 1.0,
            "crop_mode": "squash",
            "mean": MEAN,
            "std": STD,
            "num_classes": 0,
            "first_conv": "patch_embed.proj",
            "classifier": "head",
            "license": backbone.licence,
        },
        "invar": FORMAT.stamp(
            {
                "invar": __version__,
                "weights": weights_hash(vit),
                "made_from": backbone.name,
                "training": backbone.training,
            }
        ),
    }
