"""`invar publish`: upload an encoder's folder to the Hugging Face Hub, in one commit."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelInfo, get_token
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from invar._utils.files import read_json, read_text
from invar.encoder import bundled
from invar.encoder.card import NO_LICENSE_TEXT, PLACEHOLDER, without_origin
from invar.encoder.graphs import GRAPH_FILE, ONNX_FOLDER, check_graph, list_graphs
from invar.encoder.loading import load_backbone
from invar.encoder.provenance import WITHHELD, public_name, public_record
from invar.encoder.saving import CARD, CONFIG, FORMAT, LICENSE, WEIGHTS, EncoderMetadata
from invar.errors import InvarError


class HubFile(CommitOperationAdd):
    """A file to upload. It is hashed once, for our check and the upload, and `len` is its size."""

    def __len__(self) -> int:
        return self.upload_info.size


def collect_files(folder: Path, repo: str) -> dict[str, HubFile]:
    """Check the folder and list the files to upload, by name. This does not use the network."""
    _check_name(repo)
    for name in (CONFIG, WEIGHTS, CARD, LICENSE):
        if not (folder / name).is_file():
            raise InvarError(
                f"{folder} is not a whole encoder: it has no {name}. Make one with "
                "`invar export RUN_OR_ENCODER --out ENCODER`."
            )
    config = read_json(folder / CONFIG)
    metadata = FORMAT.check(config.get("invar", {}), folder / CONFIG)
    weights = HubFile(WEIGHTS, folder / WEIGHTS)
    if weights.upload_info.sha256.hex() != metadata.get("file_sha256"):
        raise InvarError(f"{folder / WEIGHTS} is damaged or has been changed. Export it again.")
    if NO_LICENSE_TEXT in read_text(folder / LICENSE):
        raise InvarError(
            f"{folder / LICENSE} lacks the text of the backbone's license, which must go with the "
            "weights. That file says where to find it."
        )
    load_backbone(folder.absolute())  # This refuses a config that no longer fits the weights.
    config["invar"] = _public_metadata(metadata)
    public_config = json.dumps(config, indent=2, ensure_ascii=False) + "\n"
    files = [
        HubFile(CONFIG, public_config.encode()),
        weights,
        HubFile(CARD, _public_card(read_text(folder / CARD), metadata, repo).encode()),
        HubFile(LICENSE, folder / LICENSE),
    ]
    for graph in list_graphs(folder):
        check_graph(graph, metadata["weights"])
        for path in (graph, graph.with_suffix(".npz")):
            files.append(HubFile(f"{ONNX_FOLDER}/{path.name}", path))
    return {file.path_in_repo: file for file in files}


def upload(files: dict[str, HubFile], repo: str, public: bool, replace: bool) -> str:
    """Commit the files to `repo`, which is created if need be. Returns the commit's hash."""
    if not get_token():
        raise InvarError("You are not logged in to the Hugging Face Hub. Run `hf auth login`.")
    api = HfApi()
    with _explain_errors(repo):
        try:
            info = api.model_info(repo, files_metadata=True)
        except RepositoryNotFoundError:
            # `exist_ok` would silently accept a public repository of this name.
            api.create_repo(repo, private=not public)
            info = api.model_info(repo, files_metadata=True)
        remote = {file.rfilename: file for file in info.siblings or []}
        _check_visibility(repo, bool(info.private), public)
        operations: list[CommitOperationAdd | CommitOperationDelete] = list(files.values())
        stored = remote[WEIGHTS].lfs if WEIGHTS in remote else None
        if not stored or stored.sha256 != files[WEIGHTS].upload_info.sha256.hex():
            if set(remote) - {".gitattributes"} and not replace:
                raise InvarError(
                    f"{repo} already holds other files, and those who load it by name would get "
                    "different weights. Choose another --repo, or add --replace."
                )
            stale = (name for name in remote if GRAPH_FILE.fullmatch(name) and name not in files)
            operations += [CommitOperationDelete(name) for name in stale]
        elif not replace:
            for name in (CARD, LICENSE):
                if name in remote and remote[name].blob_id != _git_hash(files[name]):
                    raise InvarError(
                        f"The {name} in {repo} differs from yours, and may have been edited "
                        "there. To write over it, add --replace."
                    )
        # With the parent named, a commit that someone made meanwhile is not written over.
        commit = api.create_commit(
            repo, operations, commit_message="Publish an invar encoder", parent_commit=info.sha
        )
        _check_arrived(files, api.model_info(repo, revision=commit.oid, files_metadata=True))
    return commit.oid


def _check_arrived(files: dict[str, HubFile], info: ModelInfo) -> None:
    stored = {f.rfilename: f.lfs.sha256 if f.lfs else f.blob_id for f in info.siblings or []}
    for name, file in files.items():
        digest = stored.get(name)
        if digest != file.upload_info.sha256.hex() and digest != _git_hash(file):
            raise InvarError(
                f"The {name} in {info.id} is not the one that was sent. Run the same command "
                "again, with --replace."
            )


def _check_name(repo: str) -> None:
    with suppress(HFValidationError):
        validate_repo_id(repo)
        if "/" in repo:
            return
    raise InvarError(f"'{repo}' is not a Hub id. Give --repo OWNER/NAME, such as my-lab/encoder.")


def _check_visibility(repo: str, is_private: bool, public: bool) -> None:
    if is_private and public:
        raise InvarError(
            f"{repo} is private, and making it public would publish its history too. Leave "
            "--public out, or make it public in its settings on the Hub."
        )
    if not is_private and not public:
        raise InvarError(f"{repo} is public. Add --public, or choose another --repo.")


def _git_hash(file: HubFile) -> str:
    with file.as_file() as handle:
        return hashlib.sha1(b"blob %d\0%b" % (len(file), handle.read())).hexdigest()


def _public_metadata(metadata: EncoderMetadata) -> EncoderMetadata:
    """The metadata as `invar export` writes it now. An earlier version's may hold paths."""
    name = metadata.get("made_from", WITHHELD)
    if training := metadata["training"]:
        name = name if name in (*bundled.names(), "run") else WITHHELD
        training = public_record(training)
    return {**metadata, "made_from": public_name(name), "training": training}


def _public_card(text: str, metadata: EncoderMetadata, repo: str) -> str:
    """The model card with its examples pointed at `repo`, and no local path."""
    training = metadata["training"]
    text = without_origin(text, training["backbone"] if training else metadata.get("made_from", ""))
    text = text.replace(f'"local-dir:{PLACEHOLDER}"', f'"hf-hub:{repo}"')
    for name in (PLACEHOLDER, metadata.get("made_from")):
        text = text.replace(f'("{name}")', f'("{repo}")')
    return text


@contextmanager
def _explain_errors(repo: str) -> Iterator[None]:
    try:
        yield
    except InvarError:
        raise
    except Exception as error:  # The Hub's client raises those of its HTTP library too.
        status = getattr(getattr(error, "response", None), "status_code", None)
        # The Hub gives its reason after the first line.
        reason = " ".join(str(getattr(error, "server_message", None) or error).split()).rstrip(".")
        if status in (401, 403):
            raise InvarError(
                f"Your token may not write to {repo} ({reason}). Check the owner's name, and run "
                "`hf auth login` with a token that has write access."
            ) from None
        is_rejected = status in (400, 422) or isinstance(error, ValueError)
        fix = "Correct that" if is_rejected else "Check the network"
        raise InvarError(
            f"{repo} was not updated ({reason or type(error).__name__}). {fix}, and run the same "
            "command again."
        ) from None
