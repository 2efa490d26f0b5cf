"""Writing an encoder's folder, in timm's hub layout."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypedDict

from invar._utils import files
from invar._utils.folders import LOCK, check_free, sole_writer
from invar.encoder.card import license_text, model_card
from invar.encoder.graphs import check_graph, list_graphs
from invar.encoder.provenance import public_name, public_record, remember_backbone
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
    """The name of the model that was saved, "run" for a run, or "(local)" for a folder."""
    training: TrainingRecord | None
    file_sha256: str


CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CARD = "README.md"
LICENSE = "LICENSE"
STAGING = f".encoder{files.PARTIAL}"
LOCK_PATIENCE_S = 600  # Another export may be tracing a graph.
FORMAT = files.Format[EncoderMetadata]("encoder", 1, ("weights", "training"))


def save_encoder(backbone: Backbone, out: Path) -> None:
    """Write the folder, or verify it if it holds these weights. It names no local path."""
    texts = {CARD: model_card(backbone), LICENSE: license_text(backbone)}
    if backbone.training:
        remember_backbone(backbone.training)
    try:
        check_free(out, CONFIG, "encoder")
    except InvarError:
        # An export that is between its renames, or was killed there, still has its config staged.
        if not ((out / STAGING / CONFIG).exists() or (out / CONFIG).exists()):
            raise
    if not (out / CONFIG).exists():
        with sole_exporter(out):
            if not (out / CONFIG).exists():  # Another export may have held the lock.
                _write(backbone, texts, out)
                return
    _verify(backbone, out)
    # A card or a license that has any text may have been edited, and is left as it is.
    lost = [name for name in texts if not ((out / name).exists() and (out / name).stat().st_size)]
    if lost or (out / STAGING).exists():
        with sole_exporter(out):
            files.remove(out / STAGING)
            for name in lost:
                files.write_text(out / name, texts[name])


def sole_exporter(folder: Path) -> AbstractContextManager[None]:
    """Wait for any other export to this folder, and then lock it."""
    return sole_writer(folder / LOCK, folder, LOCK_PATIENCE_S, keep=False)


def _write(backbone: Backbone, texts: dict[str, str], out: Path) -> None:
    """Stage the files inside `out`, which may be a mount point or the working folder."""
    staged = out / STAGING
    if (staged / CONFIG).exists():
        for name in (WEIGHTS, *texts):
            files.remove(out / name)
    files.remove(staged)
    with files.atomic(staged) as folder:
        folder.mkdir()
        files.write_tensors(folder / WEIGHTS, backbone.vit.state_dict(), {"format": "pt"})
        files.write_json(folder / CONFIG, _config(backbone, files.sha256(folder / WEIGHTS)))
        (folder / WEIGHTS).chmod((folder / CONFIG).stat().st_mode)  # safetensors makes it private.
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    for name in (WEIGHTS, *texts, CONFIG):  # The config marks an encoder, so it goes last.
        (staged / name).replace(out / name)
    staged.rmdir()


def _verify(backbone: Backbone, out: Path) -> None:
    stored = files.read_json(out / CONFIG)
    metadata = stored.get("invar", {})
    if metadata.get("weights") != weights_hash(backbone.vit):
        raise InvarError(f"{out} already holds another model. Give --out a new or empty folder.")
    built_as = (stored.get("architecture"), stored.get("model_args"))
    if (
        built_as != (backbone.architecture, backbone.model_args)
        or not (out / WEIGHTS).exists()
        or files.sha256(out / WEIGHTS) != metadata.get("file_sha256")
    ):
        raise InvarError(f"{out} holds a damaged copy of this encoder. Delete it and export again.")
    for graph in list_graphs(out):
        check_graph(graph, metadata["weights"])


def _config(backbone: Backbone, file_sha256: str) -> dict[str, Any]:
    vit: Any = backbone.vit
    metadata = EncoderMetadata(
        invar=__version__,
        weights=weights_hash(vit),
        made_from=public_name(backbone.name),
        training=backbone.training and public_record(backbone.training),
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
