"""Loading an encoder by name. Only JSON and safetensors are read, so no stored code runs."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    EntryNotFoundError,
    LocalEntryNotFoundError,
    RevisionNotFoundError,
)
from safetensors import SafetensorError
from safetensors.torch import load_file

from invar._utils.files import read_json, sha256
from invar.encoder import bundled, dinov2, dinov3
from invar.encoder.devices import should_use_cuda
from invar.encoder.encoder import Encoder
from invar.encoder.frames import Range
from invar.encoder.provenance import HUB_ID
from invar.encoder.saving import CARD, CONFIG, FORMAT, LICENSE, WEIGHTS
from invar.encoder.vit import MEAN, STD, Backbone, build_vit, fold_normalization, weights_hash
from invar.errors import InvarError, first_line

RANDOM_PREFIX = "random:"
# Meta publishes the same weights as timm does, so both names can share one download.
HUB_ALIASES = {"timm/vit_small_patch14_dinov2.lvd142m": "facebook/dinov2-small"}
TRANSFORMERS_LAYOUTS = {kind: layout for layout in (dinov2, dinov3) for kind in layout.MODEL_TYPES}

Fetch = Callable[[str], Path]  # It finds or downloads one of a model's files, by name.


class MissingFileError(InvarError):
    """The model is known not to have a file. A failure to find that out is another error."""


def load(
    name: str | os.PathLike[str],
    *,
    revision: str | None = None,
    device: str | torch.device | None = None,
    input_range: Range | None = None,
) -> Encoder:
    """Load a frozen encoder.

    Args:
        name: A bundled name, a folder, a timm name or a Hugging Face Hub id, tried in that order.
        revision: The branch, tag or commit of a model on the Hub. Or write `OWNER/NAME@REVISION`.
        device: Where to put it. By default, the CPU.
        input_range: The (low, high) of float frames, such as (0, 1). Uint8 is always taken.

    Raises:
        InvarError: With the cause and the fix.
    """
    encoder = Encoder(load_backbone(name, revision).vit, input_range)
    return encoder if device is None else encoder.to(check_device(device))


def check_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise InvarError(
            f"The device '{device}' cannot be used ({first_line(error).split('. ')[0]}). "
            "Use 'cpu', or run `invar doctor`."
        ) from None


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or by default CUDA if there is a GPU."""
    return check_device(name or ("cuda" if should_use_cuda() else "cpu"))


def load_backbone(name: str | os.PathLike[str], revision: str | None = None) -> Backbone:
    """Load what `load` does, as a trainable ViT with its origin and license."""
    # Initializing a model consumes random numbers, which must not shift the caller's stream.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return _resolve(os.fspath(name), revision)


def _resolve(name: str, revision: str | None) -> Backbone:
    folder = Path(name).expanduser()
    is_folder = bool(name) and folder.is_dir()
    if revision is not None and (is_folder or name in bundled.names()):
        raise InvarError(f"{name} is not on the Hub, so it has no revisions. Leave revision out.")
    if name in bundled.names():
        return bundled.load(name, _resolve)
    if name.startswith(RANDOM_PREFIX):
        architecture = name.removeprefix(RANDOM_PREFIX)
        vit, model_args = build_vit(architecture, {})
        return Backbone(vit, architecture, model_args, name, "apache-2.0")
    if is_folder:
        return _read(str(folder.resolve()), lambda file: _local_file(folder, file))
    if folder.is_file():
        raise InvarError(f"{folder} is a file. Give the encoder's folder, which holds {CONFIG}.")
    repo, _, pinned = name.removeprefix("hf-hub:").partition("@")
    if pinned and revision not in (None, pinned):
        raise InvarError(f"'{name}' names a revision already. Leave revision out.")
    revision = revision or pinned or None
    if timm.is_model(name):
        repo = _timm_repo(name)
    repo = repo if revision else HUB_ALIASES.get(repo, repo)
    if not HUB_ID.fullmatch(repo):
        raise InvarError(
            f"'{name}' is not a folder, a bundled encoder such as {bundled.RECOMMENDED}, a timm "
            "model or a Hub id such as facebook/dinov2-small. "
            "Check the path. `invar export` makes an encoder's folder from a run."
        )
    backbone = _read(repo, lambda file: _download(repo, file, revision))
    # Runs and policies record this name, and must find the same weights by it later.
    return replace(backbone, name=f"{repo}@{pinned}") if pinned else backbone


def _timm_repo(name: str) -> str:
    with suppress(RuntimeError):  # timm raises it for an unknown tag.
        source = timm.get_pretrained_cfg(name)
        if source and source.hf_hub_id:
            return source.hf_hub_id
    raise InvarError(f"timm has no weights named '{name}'. See timm.list_pretrained('*vit*').")


def _local_file(folder: Path, file: str) -> Path:
    if (folder / file).is_file():
        return folder / file
    fix = "Check the path."
    if (folder / "encoder").is_dir() or (folder / "run").is_dir():
        fix = f"Did you mean {folder / 'encoder'} or {folder / 'run'}?"
    elif (folder / "run.json").exists():
        fix = f"It is a run: `invar export {folder} --out ENCODER`."
    raise MissingFileError(f"{folder} is not an encoder: it has no {file}. {fix}")


def _download(repo: str, file: str, revision: str | None) -> Path:
    try:
        return Path(hf_hub_download(repo, file, revision=revision))
    except RevisionNotFoundError:
        raise InvarError(
            f"{repo} has no revision '{revision}'. Give one of its branches, tags or commits."
        ) from None
    except Exception as error:  # The Hub's client raises those of its HTTP library too.
        if _is_missing(error, repo, file, revision):
            raise MissingFileError(f"{repo} is not an encoder: it has no {file}.") from None
        raise InvarError(
            f"'{repo}' is not a folder here, and its {file} could not be downloaded from the "
            f"Hugging Face Hub ({type(error).__name__}). Check the name and the network, and run "
            "`hf auth login` if it is gated or private. Or download it on another machine "
            f"(`hf download {repo} --local-dir FOLDER`) and give that folder instead."
        ) from None


def _is_missing(error: Exception, repo: str, file: str, revision: str | None) -> bool:
    """Whether the Hub has said that there is no such file, just now or when it was last reached."""
    if not isinstance(error, LocalEntryNotFoundError):
        return isinstance(error, EntryNotFoundError)
    if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
        return True  # A mirror may not send the Hub's error code.
    return try_to_load_from_cache(repo, file, revision=revision) is not None


def _read(name: str, fetch: Fetch) -> Backbone:
    """Read a model in timm's layout, or DINOv2 or DINOv3 in that of transformers."""
    path = fetch(CONFIG)
    config = read_json(path)
    metadata = FORMAT.check(config["invar"], path) if "invar" in config else None
    architecture = config.get("architecture")
    model_args = config.get("model_args") or {}
    if layout := TRANSFORMERS_LAYOUTS.get(str(config.get("model_type"))):
        architecture, layout_args = layout.architecture(config)
        model_args = layout_args | model_args
    if not isinstance(architecture, str):
        raise InvarError(
            f"{name} is in neither timm's layout nor that of a DINOv2 or DINOv3 ViT in "
            "transformers. Use timm's copy of it."
        )
    vit, model_args = build_vit(architecture, model_args)
    weights = fetch(WEIGHTS)
    _load_weights(vit, weights, layout.to_timm if layout else dict)
    pretrained_cfg = config.get("pretrained_cfg", {})
    if layout:
        pretrained_cfg = _transformers_cfg(name, fetch)
    fold_normalization(vit, pretrained_cfg.get("mean", MEAN), pretrained_cfg.get("std", STD))
    _check_weights(vit, weights, metadata["weights"] if metadata else None)
    license_id = _license_id(architecture, pretrained_cfg, fetch)
    license_text = None
    if metadata or license_id != "apache-2.0":
        license_text = _fetch_text(fetch, LICENSE, "LICENSE.md", "LICENSE.txt")
    training = metadata["training"] if metadata else None
    # A trained encoder's card may hold credits that could not be generated again.
    card = _fetch_text(fetch, CARD) if training else None
    return Backbone(vit, architecture, model_args, name, license_id, license_text, training, card)


def _fetch_text(fetch: Fetch, *files: str) -> str | None:
    """The text of the first of these files that the model has."""
    # Other libraries cache no license or card, and an offline robot needs neither.
    absent = InvarError if constants.HF_HUB_OFFLINE else MissingFileError
    for file in files:
        with suppress(absent):
            return fetch(file).read_text("utf-8-sig", "replace")
    return None


def _transformers_cfg(name: str, fetch: Fetch) -> dict[str, Any]:
    """The license and normalization, as in timm's config. A fine-tune's may differ from Meta's."""
    if name.startswith("facebook/dinov2-"):
        return {"license": "apache-2.0"}
    try:
        processor = read_json(fetch("preprocessor_config.json"))
    except MissingFileError:
        return {}
    if not processor.get("do_normalize", True):
        return {"mean": (0, 0, 0), "std": (1, 1, 1)}
    return {"mean": processor.get("image_mean", MEAN), "std": processor.get("image_std", STD)}


def _license_id(architecture: str, pretrained_cfg: dict[str, Any], fetch: Fetch) -> str:
    """The license that the config names, or else the model card, or else timm's registry."""
    if license_id := pretrained_cfg.get("license"):
        return str(license_id)
    header = (_fetch_text(fetch, CARD) or "").split("\n---")[0]
    for key in ("license_name", "license"):
        if match := re.search(rf"^{key}:\s*(?:- *)?[\"']?(\w[\w.+-]*)", header, re.MULTILINE):
            return match[1]
    if tag := pretrained_cfg.get("tag"):
        with suppress(RuntimeError):  # timm raises it for an unknown tag.
            source = timm.get_pretrained_cfg(f"{architecture}.{tag}")
            if source and source.license:
                return source.license
    return "unknown"


def _check_weights(vit: Any, path: Path, expected: str | None) -> None:
    """Refuse weights that differ from their stored hash: ours, or the Hub's for its download."""
    blob = path.readlink().as_posix() if path.is_symlink() else ""
    fix = "Export or download it again."
    if expected:
        is_intact = weights_hash(vit) == expected
        fix += f" If you changed it on purpose, delete the key 'invar' from its {CONFIG}."
    elif download := re.fullmatch(r"\.\./\.\./blobs/([0-9a-f]{64})", blob):
        is_intact = sha256(path) == download[1]
        fix = f"Delete {path.resolve()}, so that it is downloaded again."
    else:  # With no hash to go by, only a tensor that is lost altogether shows.
        matrices = (weight for weight in vit.blocks.parameters() if weight.ndim > 1)
        is_intact = all(weight.any() and weight.isfinite().all() for weight in matrices)
    if not is_intact:
        raise InvarError(f"{path} is damaged: its weights are not those that were saved. {fix}")


def _load_weights(vit: Any, path: Path, rename: Callable[[Any], dict[str, Any]]) -> None:
    classifier = ("head.", "head_dist.")
    try:
        state = rename(load_file(path))
        vit.load_state_dict({key: state[key] for key in state if not key.startswith(classifier)})
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise InvarError(
            f"{path} is damaged, or does not fit its {CONFIG} ({first_line(error)}). "
            "Export or download it again."
        ) from None
