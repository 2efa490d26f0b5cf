"""Resolving the arguments of `--data` into corpora of ours and lists of other people's shards."""

import glob
import itertools
import json
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from invar._utils.files import list_files
from invar.data.shards import Corpus, compression, filesystems, urls
from invar.data.shards.compression import is_shard_name
from invar.data.shards.manifest import FORMAT, MANIFEST, REPAIR, check_manifest_kept, lost_manifest
from invar.data.shards.retries import MissingDataError
from invar.data.shards.shard import LOCKS
from invar.errors import InvarError, require_extras

MAX_SHARDS = 200_000
MAX_MANIFEST_BYTES = 200 * 2**20
# These may hold pairs, unlike the checksum or the index that often lies beside a tar.
_ARCHIVE = re.compile(r".*\.(tar\.(?!json$|idx$|md5$|sha\d+$)[^/]+|zip|7z)", re.IGNORECASE)


@dataclass(frozen=True)
class CorpusListing:
    """One corpus that `--data` names."""

    location: str
    corpus: Corpus | None  # if it has a manifest of ours
    tars: list[str]  # if it has none
    notes: list[str] = field(default_factory=list)  # for the user, on what was left out


def list_corpora(arguments: Iterable[str], unfinished_ok: bool = False) -> list[CorpusListing]:
    """Each argument is a corpus, except that single shards of one folder make one together."""
    listings: dict[tuple[str, bool], CorpusListing] = {}
    for argument in itertools.chain.from_iterable(map(_corpus_folders, arguments)):
        listing = _list_remote(argument) if urls.is_url(argument) else _list_local(argument)
        if listing.corpus and listing.corpus.unfinished and not unfinished_ok:
            raise InvarError(
                f"The corpus {urls.shown(listing.location)} cannot be used: "
                f"{listing.corpus.unfinished}. {REPAIR}"
            )
        if listing.tars == [listing.location]:  # as after the shell has expanded a pattern
            folder = urls.shown(listing.location).rpartition("/")[0] or "."
            group = listings.setdefault((folder, True), CorpusListing(folder, None, []))
            group.tars.append(listing.location)
        elif listings.setdefault((listing.location, False), listing) is not listing:
            raise InvarError(
                f"--data names {urls.shown(argument)} twice. Use --data.weights instead."
            )
    for listing in listings.values():
        listing.tars[:] = dict.fromkeys(listing.tars)
    return list(listings.values())


def _corpus_folders(argument: str) -> list[str]:
    """Expand a pattern if it names several corpora, and not shards."""
    urls.check(argument)
    if "{" not in urls.shown(argument) or _is_local_file_or_folder(argument):
        return [argument]
    names = _expand(argument)
    if not urls.is_url(argument):
        are_folders = all(Path(name).expanduser().is_dir() for name in names)
    elif is_shard_name(urls.shown(names[0])):
        are_folders = False
    elif urls.scheme(argument) in urls.STORES:
        are_folders = "*" not in argument
    else:
        are_folders = _remote_corpus(names[0]) is not None
    return names if are_folders else [argument]


def _is_local_file_or_folder(argument: str) -> bool:
    return not urls.is_url(argument) and Path(argument).expanduser().exists()


def _list_local(argument: str) -> CorpusListing:
    path = Path(argument).expanduser()
    if path.is_file():
        if not (is_shard_name(path.name) or compression.detect(path)):
            raise InvarError(
                f"{path} is not a shard, which is a plain or compressed tar. Give its corpus's "
                "folder."
            )
        return CorpusListing(str(path), None, [str(path)])
    if path.is_dir() and not _has_our_manifest(path):
        check_manifest_kept(path)
        names = list_files(path, ("",), 10 * MAX_SHARDS, _is_archive)
        listing = _shards_among(str(path), [str(path / name) for name in names])
        if listing.tars and not (path / "corpus" / MANIFEST).is_file():
            return listing
    elif not path.exists() and re.search(r"[{*?]", argument):
        listing = _match(str(path))
        if not any(Path(tar).is_file() for tar in listing.tars):
            raise InvarError(f"No file matches {argument}. A pattern names tars, or whole corpora.")
        return listing
    return CorpusListing(str(path), Corpus.read(path), [])


def _list_remote(url: str) -> CorpusListing:
    name = urls.shown(url)
    is_store = urls.scheme(url) in urls.STORES
    if is_store and "*" in url:
        listing = _match(url)
        if not listing.tars:
            raise InvarError(f"No shard matches {name}. Check the pattern.")
        return listing
    if "*" in name:
        raise InvarError(f"A web server cannot list {name}. Write 'shard-{{000..099}}.tar'.")
    if "{" in url or is_shard_name(name):
        return CorpusListing(url, None, _expand(url))
    if corpus := _remote_corpus(url):
        return CorpusListing(url, corpus, [])
    if is_store:
        names = filesystems.list_files(url)
        if MANIFEST not in names and any(file.startswith(f"{LOCKS}/") for file in names):
            raise lost_manifest(name)
        if f"corpus/{MANIFEST}" in names:
            raise InvarError(f"{name} is not a corpus. Did you mean {urls.beside(name, 'corpus')}?")
        listing = _shards_among(url, [urls.beside(url, x) for x in names if _is_visible(x)])
        if listing.tars:
            return listing
    raise InvarError(
        f"{name} has no readable {MANIFEST}. Check the address, or name the shards, as in "
        f"'{name.rstrip('/')}/shard-{{000..099}}.tar'."
    )


def _is_archive(name: str) -> bool:
    return is_shard_name(name) or bool(_ARCHIVE.fullmatch(name))


def _is_visible(name: str) -> bool:
    return not any(part.startswith((".", "__MACOSX")) for part in name.split("/"))


def _shards_among(location: str, files: list[str]) -> CorpusListing:
    """Choose the shards by their names, and tell of any other file that may be one."""
    tars = list(filter(is_shard_name, files))
    if len(tars) > MAX_SHARDS:
        raise InvarError(f"{location} holds over {MAX_SHARDS} shards. Give fewer.")
    others = [file for file in files if _is_archive(file) and not is_shard_name(file)]
    if not others:
        return CorpusListing(location, None, tars)
    note = f"{len(others)} archive(s), such as {others[0]}, are left out: not named as shards are."
    return CorpusListing(location, None, tars, [note])


def _expand(pattern: str) -> list[str]:
    if not re.search("[{}]", pattern):
        return [pattern]
    require_extras("remote")
    from braceexpand import braceexpand

    too_many = InvarError(f"{urls.shown(pattern)} names over {MAX_SHARDS} shards. Give fewer.")
    # braceexpand lists a whole range before it yields any of it.
    for first, last in re.findall(r"\{-?(\d+)\.\.-?(\d+)", pattern):
        if abs(int(last) - int(first)) >= MAX_SHARDS:
            raise too_many
    try:
        names = list(itertools.islice(braceexpand(pattern, escape=False), MAX_SHARDS + 1))
    except ValueError:
        raise InvarError(
            f"The braces in {urls.shown(pattern)} do not pair up. Write 'shard-{{000..099}}.tar'."
        ) from None
    if len(names) > MAX_SHARDS:
        raise too_many
    return names


def _match(pattern: str) -> CorpusListing:
    """The shards that a pattern names. One that braces alone name counts as damage if missing."""
    listing = CorpusListing(pattern, None, [])
    for name in _expand(pattern):
        if re.search(r"[*?]", name):
            matches = _shards_among(pattern, _glob(name))
            listing.tars.extend(matches.tars)
            listing.notes.extend(matches.notes)
        else:
            listing.tars.append(name)
    return listing


def _glob(pattern: str) -> list[str]:
    if not urls.is_url(pattern):
        return sorted(glob.glob(pattern.replace("[", "[[]"), recursive=True))  # noqa: PTH207
    folder = pattern.partition("*")[0].rpartition("/")[0]
    names = filter(_is_visible, filesystems.list_files(folder))
    from fsspec.utils import glob_translate

    expression = re.compile(glob_translate(pattern.removeprefix(f"{folder}/").replace("[", "[[]")))
    return [urls.beside(folder, name) for name in names if expression.match(name)]


def _has_our_manifest(folder: Path) -> bool:
    """A manifest that does not parse counts as ours, so that it is reported."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except FileNotFoundError:
        return False
    except ValueError:
        return True
    return _is_ours(manifest)


def _is_ours(manifest: object) -> bool:
    return isinstance(manifest, dict) and str(manifest.get("format")).startswith("invar-")


def _remote_corpus(url: str) -> Corpus | None:
    """The corpus in this folder, if it has a manifest of ours."""
    name = urls.shown(url)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, MANIFEST)
        try:
            filesystems.download(urls.beside(url, MANIFEST), copy, MAX_MANIFEST_BYTES)
            manifest = json.loads(copy.read_bytes())
        except MissingDataError:
            return None
        except (ValueError, RecursionError):
            if urls.scheme(url) in urls.WEB:  # Some servers answer any path with a page.
                return None
            raise InvarError(f"The {MANIFEST} of {name} is not valid JSON. Restore it.") from None
    if not _is_ours(manifest):
        return None
    return Corpus.from_json(FORMAT.check(manifest, Path(name, MANIFEST)), Path(name))
