"""Resolving the arguments of `--data` into corpora of ours and lists of other people's shards."""

import glob
import itertools
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from braceexpand import braceexpand

from invar._utils.files import list_files
from invar.data.shards import Corpus, remote
from invar.data.shards.manifest import FORMAT, MANIFEST, REPAIR, check_manifest_kept
from invar.errors import InvarError

TARS = (".tar", *remote.COMPRESSED)
MAX_SHARDS = 200_000
MAX_MANIFEST_BYTES = 200 * 2**20


@dataclass(frozen=True)
class CorpusListing:
    """One corpus that `--data` names."""

    location: str
    corpus: Corpus | None  # if it has a manifest of ours
    tars: list[str]  # if it has none


def list_corpora(arguments: Iterable[str]) -> list[CorpusListing]:
    """Each argument is a corpus, except that single shards of one folder make one together."""
    listings: dict[tuple[str, bool], CorpusListing] = {}
    for argument in itertools.chain.from_iterable(map(_corpus_folders, arguments)):
        listing = _list(argument)
        if listing.tars == [listing.location]:  # as after the shell has expanded a pattern
            folder = remote.shown(listing.location).rpartition("/")[0] or "."
            group = listings.setdefault((folder, True), CorpusListing(folder, None, []))
            group.tars.append(listing.location)
        elif listings.setdefault((listing.location, False), listing) is not listing:
            raise InvarError(
                f"--data names {remote.shown(argument)} twice. Use --data.weights instead."
            )
    for listing in listings.values():
        listing.tars[:] = dict.fromkeys(listing.tars)
    return list(listings.values())


def _corpus_folders(argument: str) -> list[str]:
    """Expand a pattern if it names several corpora, and not shards."""
    if "{" not in argument or remote.is_url(argument) or Path(argument).expanduser().exists():
        return [argument]
    names = _expand(argument)
    return names if all(Path(name).expanduser().is_dir() for name in names) else [argument]


def _list(argument: str) -> CorpusListing:
    if remote.is_url(argument):
        if "@" in argument.split("/")[2]:
            raise InvarError("A URL after --data holds a password. Use a signed URL instead.")
        if "{" in argument or remote.shown(argument).lower().endswith(TARS):
            return CorpusListing(argument, None, _expand(argument))
        return _finished(argument, _remote_corpus(argument))
    if re.match(r"pipe:|\w\w+://", argument):
        raise InvarError(
            f"--data takes folders, shards and http(s) URLs, and not "
            f"'{argument.partition(':')[0]}:'. Mount the storage, or give its https address."
        )
    path = Path(argument).expanduser()
    if path.is_file():
        if not path.name.lower().endswith(TARS):
            raise InvarError(
                f"{path} is not a shard ({', '.join(TARS)}). Give its corpus's folder."
            )
        return CorpusListing(str(path), None, [str(path)])
    if path.is_dir() and not _has_our_manifest(path):
        check_manifest_kept(path)
        names = list_files(path, TARS, 10 * MAX_SHARDS)
        if names and not (path / "corpus" / MANIFEST).is_file():
            return CorpusListing(str(path), None, [str(path / name) for name in names])
    elif not path.exists() and re.search(r"[{*?]", argument):
        tars = [tar for pattern in _expand(str(path)) for tar in _glob(pattern)]
        if not any(Path(tar).is_file() for tar in tars):
            raise InvarError(f"No file matches {argument}. A pattern names tars, or whole corpora.")
        return CorpusListing(str(path), None, tars)
    return _finished(str(path), Corpus.read(path))


def _expand(pattern: str) -> list[str]:
    too_many = InvarError(f"{remote.shown(pattern)} names over {MAX_SHARDS} shards. Give fewer.")
    # braceexpand lists a whole range before it yields any of it.
    for first, last in re.findall(r"\{-?(\d+)\.\.-?(\d+)", pattern):
        if abs(int(last) - int(first)) >= MAX_SHARDS:
            raise too_many
    try:
        names = list(itertools.islice(braceexpand(pattern, escape=False), MAX_SHARDS + 1))
    except ValueError:
        raise InvarError(
            f"The braces in {remote.shown(pattern)} do not pair up. Write 'shard-{{000..099}}.tar'."
        ) from None
    if len(names) > MAX_SHARDS:
        raise too_many
    return names


def _glob(pattern: str) -> list[str]:
    if not re.search(r"[*?]", pattern):
        return [pattern]  # If it is not there, that later counts as damage.
    matches = glob.glob(pattern.replace("[", "[[]"), recursive=True)  # noqa: PTH207
    return sorted(name for name in matches if name.lower().endswith(TARS))


def _has_our_manifest(folder: Path) -> bool:
    """A manifest that does not parse counts as ours, so that it is reported."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except FileNotFoundError:
        return False
    except ValueError:
        return True
    return isinstance(manifest, dict) and str(manifest.get("format")).startswith("invar-")


def _remote_corpus(url: str) -> Corpus:
    address = remote.beside(url, MANIFEST)
    manifest = None
    with suppress(remote.MissingDataError, ValueError):
        manifest = json.loads(remote.request(address, lambda reply: reply.read(MAX_MANIFEST_BYTES)))
    if not isinstance(manifest, dict):
        raise InvarError(
            f"{remote.shown(url)} has no readable {MANIFEST}. Check the address, or name the "
            f"shards, as in '{remote.shown(url).rstrip('/')}/shard-{{000..099}}.tar'."
        )
    name = Path(remote.shown(url))
    return Corpus.from_json(FORMAT.check(manifest, name / MANIFEST), name)


def _finished(location: str, corpus: Corpus) -> CorpusListing:
    if corpus.unfinished:
        raise InvarError(
            f"The corpus {remote.shown(location)} cannot be used: {corpus.unfinished}. {REPAIR}"
        )
    return CorpusListing(location, corpus, [])
