"""`invar publish`: an encoder's folder, in one commit, to a repository on the Hugging Face Hub."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from invar._utils.files import read_json, read_text, sha256
from invar.encoder.card import NO_LICENCE_TEXT, PLACE
from invar.encoder.saving import CARD, CONFIG, FORMAT, LICENCE, ONNX, WEIGHTS, check_graph
from invar.errors import InvarError, first_line

Files = dict[str, Path | bytes]  # by their names in the repository

OURS = re.compile(rf"{ONNX}/\d+x\d+\.(onnx|npz)")


def gather(folder: Path, repo: str) -> Files:
    """What would be uploaded. Nothing else in the folder is, and the network is not touched."""
    _check_name(repo)
    for name in (CONFIG, WEIGHTS, CARD, LICENCE):
        if not (folder / name).is_file():
            raise InvarError(
                f"{folder} is not a whole encoder: it has no {name}. Make one with "
                "`invar export RUN_OR_ENCODER --out ENCODER`."
            )
    config = read_json(folder / CONFIG)
    ours = FORMAT.check(config.get("invar", {}), folder / CONFIG)
    if sha256(folder / WEIGHTS) != ours.get("file_sha256"):
        raise InvarError(f"{folder / WEIGHTS} is damaged or has been changed. Export it again.")
    if NO_LICENCE_TEXT in read_text(folder / LICENCE):
        raise InvarError(
            f"{folder / LICENCE} lacks the text of the backbone's licence, which must go with the "
            "weights. That file says where to find it."
        )
    public_config = json.dumps(_without_places(config), indent=2, ensure_ascii=False) + "\n"
    files: Files = {
        CONFIG: public_config.encode(),
        WEIGHTS: folder / WEIGHTS,
        CARD: _card(read_text(folder / CARD), config, repo).encode(),
        LICENCE: folder / LICENCE,
    }
    for path in sorted(folder.glob(f"{ONNX}/*.onnx")):
        if OURS.fullmatch(f"{ONNX}/{path.name}"):
            check_graph(path, ours["weights"])
            files |= {f"{ONNX}/{one.name}": one for one in (path, path.with_suffix(".npz"))}
    return files


def upload(files: Files, repo: str, public: bool, replace: bool) -> str:
    """Returns the commit."""
    if not get_token():
        raise InvarError("You are not logged in to the Hugging Face Hub. Run `hf auth login`.")
    api = HfApi()
    with _explained(repo):
        try:
            found = api.model_info(repo, files_metadata=True)
        except RepositoryNotFoundError:
            # Not `exist_ok`, which would accept a public repository of this name without a word.
            api.create_repo(repo, private=not public)
            found = api.model_info(repo, files_metadata=True)
        there = {file.rfilename: file for file in found.siblings or []}
        _check_visibility(repo, bool(found.private), public)
        operations: list[Any] = [CommitOperationAdd(name, file) for name, file in files.items()]
        if not _holds(there, files):
            if set(there) - {".gitattributes"} and not replace:
                raise InvarError(
                    f"{repo} already holds other files, and those who load it by name would get "
                    "different weights. Choose another --repo, or add --replace."
                )
            stale = (name for name in there if OURS.fullmatch(name) and name not in files)
            operations += [CommitOperationDelete(name) for name in stale]
        elif not replace and (edited := _edited(there, files)):
            raise InvarError(
                f"The {edited} in {repo} differs from yours, and may have been edited there. To "
                "write over it, add --replace."
            )
        # With the parent named, a commit that someone made meanwhile is not written over.
        commit = api.create_commit(
            repo, operations, commit_message="Publish an invar encoder", parent_commit=found.sha
        )
    return commit.oid


def _check_name(repo: str) -> None:
    try:
        validate_repo_id(repo)
        if "/" in repo:
            return
    except HFValidationError:
        pass
    raise InvarError(f"'{repo}' is not a Hub id. Give --repo OWNER/NAME, such as my-lab/encoder.")


def _check_visibility(repo: str, is_private: bool, public: bool) -> None:
    if is_private and public:
        raise InvarError(
            f"{repo} is private, and opening it would open its history too. Leave --public out, "
            "or make it public in its settings on the Hub."
        )
    if not is_private and not public:
        raise InvarError(f"{repo} is public. Add --public, or choose another --repo.")


def _holds(there: dict[str, Any], files: Any) -> bool:
    """Whether the same weights are there. `gather` has checked the hash that the config states."""
    stored, stated = there.get(WEIGHTS), json.loads(files[CONFIG])["invar"]["file_sha256"]
    return bool(stored and stored.lfs and stored.lfs.sha256 == stated)


def _edited(there: dict[str, Any], files: Files) -> str | None:
    for name in (name for name in (CARD, LICENCE) if name in there):
        content = file.read_bytes() if isinstance(file := files[name], Path) else file
        git_hash = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
        if there[name].blob_id != git_hash:
            return name
    return None


def _without_places(value: Any) -> Any:
    """Paths name users and clusters, and URLs may hold secrets. Only their last part is kept."""
    if isinstance(value, dict):
        return {key: _without_places(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_places(inner) for inner in value]
    if isinstance(value, str) and (value.startswith(("/", "~")) or "://" in value):
        return PurePosixPath(re.split(r"[?#]", value.split("://")[-1])[0]).name.split("@")[-1]
    return value


def _card(text: str, config: dict[str, Any], repo: str) -> str:
    ours = config["invar"]
    origin = ours["training"]["backbone"] if ours["training"] else ours.get("made_from", "")
    text = text.replace(f"`{origin}`", f"`{_without_places(origin)}`")
    text = text.replace(f'"local-dir:{PLACE}"', f'"hf-hub:{repo}"')
    for name in (PLACE, ours.get("made_from")):
        text = text.replace(f'("{name}")', f'("{repo}")')
    return text


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except InvarError:
        raise
    except Exception as error:  # the hub's, and those of whichever HTTP library it uses
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            raise InvarError(
                f"Your token may not write to {repo}. Check the owner's name, and run "
                "`hf auth login` with a token that has write access."
            ) from None
        raise InvarError(
            f"{repo} was not updated ({first_line(error)}). Check the network, and run the same "
            "command again."
        ) from None
