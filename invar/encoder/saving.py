"""Writing an encoder's folder, in timm's hub layout."""

import zipfile
from pathlib import Path
from typing import Any, TypedDict

from safetensors.torch import save_file

from invar._utils import files
from invar._utils.folders import check_free
from invar.encoder.card import license_text, model_card
from invar.encoder.vit import MEAN, STD, Backbone, TrainingRecord, weights_hash
from invar.errors import InvarError
from invar.version import __version__


class EncoderMetadata(TypedDict):
    """The key `invar` of an encoder's `config.json`. The other keys are timm's."""

    invar: str
    """The version of invar that wrote it."""
    weights: str
    """The hash of the tensors, from `weights_hash`."""
    made_from: str
    training: TrainingRecord | None
    file_sha256: str


CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CARD = "README.md"
LICENSE = "LICENSE"
ONNX_FOLDER = "onnx"
FORMAT = files.Format[EncoderMetadata]("encoder", 1, ("weights", "training"))


def save_encoder(backbone: Backbone, out: Path) -> None:
    """Write the folder whole or not at all. One that holds the same weights is left as it is."""
    texts = {CARD: model_card(backbone), LICENSE: license_text(backbone)}
    check_free(out, CONFIG, "encoder")
    if (out / CONFIG).exists():
        _check_same_weights(backbone, out)
        for name, text in texts.items():
            if not (out / name).exists():
                files.write_text(out / name, text)
        return
    # The files are staged inside `out`, which may be a mount point or the working folder.
    staged = out / f".encoder{files.PARTIAL}"
    files.remove(staged)
    with files.atomic(staged) as folder:
        folder.mkdir()
        weights = {name: tensor.contiguous() for name, tensor in backbone.vit.state_dict().items()}
        save_file(weights, folder / WEIGHTS, metadata={"format": "pt"})
        files.write_json(folder / CONFIG, _config(backbone, files.sha256(folder / WEIGHTS)))
        (folder / WEIGHTS).chmod((folder / CONFIG).stat().st_mode)  # safetensors makes it private.
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    for name in (WEIGHTS, CARD, LICENSE, CONFIG):  # The config marks an encoder, so it goes last.
        (staged / name).replace(out / name)
    staged.rmdir()


def check_graph(path: Path, weights: str) -> None:
    """Refuse an ONNX graph that lacks this hash. The hash ends the file, so a cut shows too."""
    has_reference = zipfile.is_zipfile(path.with_suffix(".npz"))
    if not has_reference or weights.encode() not in path.read_bytes():
        raise InvarError(
            f"{path} or its .npz is damaged, or is another encoder's. Delete both, and export "
            "with --onnx again."
        )


def _check_same_weights(backbone: Backbone, out: Path) -> None:
    stored = files.read_json(out / CONFIG).get("invar", {})
    if stored.get("weights") != weights_hash(backbone.vit):
        raise InvarError(f"{out} already holds another model. Give --out a new or empty folder.")
    if not (out / WEIGHTS).exists() or files.sha256(out / WEIGHTS) != stored.get("file_sha256"):
        raise InvarError(f"{out} holds a damaged copy of this encoder. Delete it and export again.")


def _config(backbone: Backbone, file_sha256: str) -> dict[str, Any]:
    vit: Any = backbone.vit
    metadata = EncoderMetadata(
        invar=__version__,
        weights=weights_hash(vit),
        made_from=backbone.name,
        training=backbone.training,
        file_sha256=file_sha256,
    )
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
        "invar": FORMAT.stamp(metadata),
    }
