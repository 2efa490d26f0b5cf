"""Opening whatever `invar pretrain --data` takes as one `Corpus`, for the commands that read it.

Its shards may lie in several places, so each knows its own, and ignores the corpus's folder.
"""

import tarfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from invar._utils.cache import Cache
from invar._utils.progress import console, track
from invar.data.shards import SPLITS, Corpus, CorruptDataError, Sample, Shard, remote, urls
from invar.data.shards.compression import is_shard_name
from invar.data.shards.index import MEMBER, TarIndex
from invar.data.shards.listing import CorpusListing, list_corpora
from invar.data.shards.manifest import MANIFEST, REPAIR, CorpusInputs
from invar.data.shards.sample import FOREGROUND_ROLES
from invar.data.shards.shard import ShardStats
from invar.data.shards.splits import Patterns, assign_splits
from invar.errors import InvarError

RESTORE = "Restore what is damaged from a copy, or leave it out."
PEEKED_FILES = 1000


@dataclass(frozen=True)
class ListedShard(Shard):
    """A shard that the manifest in a local or remote folder lists."""

    location: str  # of the folder

    def read(self, folder: Path, index: int) -> Sample:
        return remote.read_listed(self.location, self, index)

    def damage(self, folder: Path, *, verify_hash: bool) -> str | None:
        shard = Shard.from_json(vars(self))
        if not urls.is_url(self.location):
            damage = shard.damage(Path(self.location), verify_hash=verify_hash)
        elif not verify_hash:
            return None  # A server's shards are checked as they are read.
        else:
            try:
                tar = _current_copy(remote.listed_file(self.location, shard))
                sidecar = _current_copy(remote.listed_file(self.location, shard, "json"))
            except CorruptDataError as error:
                return error.reason
            if damage := shard.damage_in(tar, sidecar, verify_hash=True):
                remote.mark_stale(tar)
                remote.mark_stale(sidecar)
        return damage and urls.beside(urls.shown(self.location), damage)


@dataclass(frozen=True)
class IndexedShard(Shard):
    """A tar without a manifest. As in training, a record or mask that is foreign is ignored."""

    tar_index: TarIndex | None
    problem: str | None = None
    example: str | None = None  # the name of a file in it

    def read(self, folder: Path, index: int) -> Sample:
        assert self.tar_index is not None
        sample = self.tar_index.read(_offsets(self.tar_index)[index])
        try:
            parts = sample.record.get("mask_ids")
        except CorruptDataError:
            return _without(sample, "json")
        return sample if _has_our_mask(sample, parts) else _without(sample, "seg.png")

    def damage(self, folder: Path, *, verify_hash: bool) -> str | None:
        return self.problem


def open_corpus(
    arguments: Sequence[str], patterns: Patterns | None = None, splits: Collection[str] = SPLITS
) -> Corpus:
    """As `read_corpus`, after a quick check that all of it is there."""
    corpus = read_corpus(arguments, patterns, splits)
    if problem := next(corpus.problems(), None):
        raise InvarError(f"The corpus {corpus.name} cannot be used: {problem}. {repair(corpus)}")
    return corpus


def read_corpus(
    arguments: Sequence[str], patterns: Patterns | None = None, splits: Collection[str] = SPLITS
) -> Corpus:
    """The shards that these arguments name, whole or not.

    Args:
        arguments: Folders, tars, URLs or patterns.
        patterns: The tars of each split. With None, one whose name is unclear is a training shard.
        splits: Tars without a manifest must be read through, so those of other splits are left out.
    """
    remote.delete_stale()
    listings = list_corpora(arguments, unfinished_ok=True)
    assigned = assign_splits(listings, patterns)
    for note in (note for listing in listings for note in listing.notes):
        console.print(note)
    first = listings[0]
    if len(listings) == 1 and first.corpus and not urls.is_url(first.location):
        return first.corpus
    name = " ".join(urls.shown(listing.location) for listing in listings)
    tars = [(tar, split) for by_split in assigned for split in splits for tar in by_split[split]]
    listed = [shard for listing in listings for shard in _listed_shards(listing)]
    scanned = _scan_all(tars)
    shards: list[Shard] = [*listed, *scanned]
    if len(listings) == 1 and first.corpus:
        return replace(first.corpus, shards=shards, label=name)
    example = next(filter(None, (shard.example for shard in scanned)), None)
    if example and not (listed or any(shard.count or shard.problem for shard in scanned)):
        raise InvarError(
            f"{name} has no pairs: its files have names like '{example}'. A pair is KEY.clean.jpg "
            "and KEY.rand0.jpg."
        )
    corpora = [listing.corpus for listing in listings if listing.corpus]
    planned = sum(x.planned_pairs for x in corpora) + sum(shard.count for shard in scanned)
    return Corpus(Path(name), {}, {"inputs": _merged_inputs(corpora)}, planned, shards, name)


def repair(corpus: Corpus) -> str:
    """What the user can do about damage to this corpus."""
    return RESTORE if any(isinstance(x, IndexedShard) for x in corpus.shards) else REPAIR


def names_corpus(location: str) -> bool:
    """Whether this is a corpus, and not a recording, which may keep an archive among its files."""
    urls.check(location)
    if urls.is_url(location):
        return True
    path = Path(location).expanduser()
    if is_shard_name(path.name) and not path.is_dir():
        return True
    if (path / MANIFEST).is_file() and any(path.glob("*.tar")):
        return True
    try:
        listing = list_corpora([location], unfinished_ok=True)[0]
    except InvarError:
        return False
    if listing.corpus or (is_shard_name(listing.tars[0]) and not path.is_dir()):
        return True
    return _holds_pairs(listing.tars[0])


def _holds_pairs(tar: str) -> bool:
    with suppress(tarfile.TarError, EOFError, OSError), tarfile.open(tar) as archive:
        matches = (MEMBER.fullmatch(member.name) for member in islice(archive, PEEKED_FILES))
        return any(match and match[2].lower().startswith(("clean", "rand")) for match in matches)
    return False


def _listed_shards(listing: CorpusListing) -> list[ListedShard]:
    shards = listing.corpus.shards if listing.corpus else []
    return [ListedShard(**vars(shard), location=listing.location) for shard in shards]


def _scan_all(tars: list[tuple[str, str]]) -> list[IndexedShard]:
    shards = []
    if tars:
        with track("Indexing", len(tars)) as advance:
            for location, split in tars:
                shards.append(_scan(location, split))
                advance()
    return shards


def _scan(location: str, split: str) -> IndexedShard:
    name = urls.shown(location)
    stats = ShardStats(rejected={}, cpu_seconds=0)
    try:
        index = TarIndex(remote.ShardFile.find(location))
        tar, _ = index.load()
    except CorruptDataError as error:
        return IndexedShard(name, split, 0, 0, "", stats, None, error.reason)
    problem = None if tar["whole"] else f"{name} is cut short, damaged or not a tar"
    return IndexedShard(
        name,
        split,
        tar["count"],
        tar["bytes"],
        tar["sha256"],
        stats,
        index,
        problem,
        tar["example"],
    )


def _merged_inputs(corpora: list[Corpus]) -> CorpusInputs:
    """What the probes must know of any of them: that real frames went into it."""
    merged = CorpusInputs()
    for inputs in (corpus.source["inputs"] for corpus in corpora):
        if "calibration" in inputs:
            merged["calibration"] = inputs["calibration"]
        for clip, numbers in inputs.get("plate_sources", {}).items():
            sources = merged.setdefault("plate_sources", {})
            both = [*sources.get(clip, ()), *numbers]
            sources[clip] = [min(both), max(both)]
    return merged


def _current_copy(file: remote.ShardFile) -> Path:
    """A copy of what the server holds now. The cache's may date from before it was damaged."""
    version = remote.ShardFile.find(file.location).version.encode()
    checked = Cache("inspected")
    if checked.read(file.key) != version:
        Cache("shards").path(file.key).unlink(missing_ok=True)
    copy = file.local()
    checked.write(file.key, version)
    return copy


@lru_cache(maxsize=256)
def _offsets(index: TarIndex) -> np.ndarray:
    return index.offsets()


def _has_our_mask(sample: Sample, parts: Any) -> bool:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        is_ours = all(
            0 <= int(id_) < 2**16 and part["role"] in ("scenery", *FOREGROUND_ROLES)
            for id_, part in parts.items()
        )
        return is_ours and sample.has_mask and sample.mask().ndim == 2
    return False


def _without(sample: Sample, *names: str) -> Sample:
    return Sample(sample.key, {x: data for x, data in sample.files.items() if x not in names})
