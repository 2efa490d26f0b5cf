"""Everything that a run reads: its corpora, their held-out pairs, and any real frames."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from invar._utils.cache import cache_limit
from invar.data.overlap import MAX_KEPT, combined_hash, sketch
from invar.data.real.twin import Twin
from invar.data.shards import Shard, remote, urls
from invar.data.shards.listing import CorpusListing, list_corpora
from invar.data.shards.splits import Splits, assign_splits
from invar.errors import InvarError, suggest
from invar.pretrain import backdrops
from invar.pretrain.config import PretrainConfig
from invar.pretrain.loader.config import DataConfig
from invar.pretrain.loader.leaks import check_disjoint
from invar.pretrain.loader.parts import CorpusShard, ScannedShard, SourcePart
from invar.pretrain.loader.real_frames import RealFrames
from invar.pretrain.loader.sampler import SHARDS_PER_WINDOW

Jobs = list[Callable[[], SourcePart]]
RunAll = Callable[[Jobs], list[SourcePart]]
CACHED_WINDOWS = 3  # the one being read, and those on either side


class SourceRecord(TypedDict):
    """What run.json says about one `DataSource`."""

    path: str
    fingerprint: str
    pairs: int
    content: NotRequired[str]
    """For pictures, a hash of their bytes. Their fingerprint covers only names and sizes."""


class DataRecord(TypedDict):
    """What run.json says about the `TrainingData`."""

    fingerprint: str
    pairs: int
    corpora: list[SourceRecord]
    real_frames: SourceRecord | None
    photos: SourceRecord | None
    real_episodes: list[str]
    twins: list[str]
    trained_on: NotRequired[str]
    """Hashes of the training shards, pairs and pictures, with spaces between them."""


@dataclass(frozen=True)
class DataSource:
    """One split of one corpus, or a folder of real frames, with its weight in the mix."""

    name: str
    parts: list[SourcePart]
    weight: Fraction = Fraction(1)

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    @property
    def fingerprint(self) -> str:
        """A hash of the content and its order, which does not depend on where it is stored."""
        return combined_hash(part.sha256 for part in self.parts)

    @property
    def survives_repair(self) -> bool:
        """Whether its order and its fingerprint stay as they are when a file is replaced."""
        return all(isinstance(part, CorpusShard) for part in self.parts)

    def describe(self) -> SourceRecord:
        record = SourceRecord(path=self.name, fingerprint=self.fingerprint, pairs=self.count)
        if self.parts and isinstance(self.parts[0], RealFrames):
            record["content"] = self.parts[0].content_hash
        return record


@dataclass(frozen=True)
class TrainingData:
    """Everything that a run reads."""

    corpora: list[DataSource]
    anchor: DataSource | None
    val_splits: list[DataSource]  # of the corpora that have one
    train_splits: list[DataSource]  # before any subset is taken
    notes: list[str]  # for the user, on what was left out
    photos: RealFrames | None = None  # to composite over
    real_episodes: Sequence[str] = ()  # hashes of the twins' episodes that real pairs come from
    twins: Sequence[Twin] = ()  # to validate on

    @property
    def sources(self) -> list[DataSource]:
        return [*self.corpora, self.anchor] if self.anchor else self.corpora

    def describe(self) -> DataRecord:
        photos = DataSource(self.photos.location, [self.photos]) if self.photos else None
        return {
            "fingerprint": combined_hash(
                source.fingerprint for source in self.corpora + self.val_splits
            ),
            "pairs": sum(source.count for source in self.corpora),
            "corpora": [source.describe() for source in self.corpora],
            "real_frames": self.anchor.describe() if self.anchor else None,
            "photos": photos.describe() if photos else None,
            "real_episodes": list(self.real_episodes),
            "twins": [twin.fingerprint for twin in self.twins],
            "trained_on": " ".join(self.training_hashes()),
        }

    def training_hashes(self) -> list[str]:
        """Hashes of the shards, the scanned pairs and the pictures: `MAX_KEPT` of each at most."""
        shards = [part for source in self.corpora for part in source.parts]
        arrays = [part.pair_hashes for part in shards if isinstance(part, ScannedShard)]
        pairs = np.unique(np.concatenate([np.empty(0, np.uint64), *arrays]))[:MAX_KEPT]
        hashes = [*sketch(part.sha256 for part in shards), *(f"{int(pair):016x}" for pair in pairs)]
        for folder in (self.photos, *(self.anchor.parts if self.anchor else ())):
            if isinstance(folder, RealFrames):
                hashes += sketch(folder.file_hashes)
        return hashes


def _one_by_one(jobs: Jobs) -> list[SourcePart]:
    return [job() for job in jobs]


def open_data(
    locations: Sequence[str | Path],
    config: PretrainConfig,
    run_all: RunAll = _one_by_one,
) -> TrainingData:
    """Open what `--data` names. `run_all` may spread the slow scanning of shards over ranks."""
    remote.delete_stale()
    all_listings = list_corpora(map(str, locations))
    weights = config.data.weights
    splits = assign_splits(all_listings, config.data.split_patterns)
    everything = list(zip(all_listings, splits, strict=True))
    # A listing whose tars are all held out takes no weight.
    trained = [(x, tars) for x, tars in everything if x.corpus or tars["train"]] or everything
    listings = [listing for listing, _ in trained]
    if weights and len(weights) != len(listings):
        names = ", ".join(urls.shown(listing.location) for listing in listings)
        raise InvarError(
            f"'data.weights' has {len(weights)} values. Give one for each corpus: {names}."
        )
    corpora = [_open_split(*corpus, "train", config.data, run_all) for corpus in trained]
    _check_labels(corpora, config.data)
    for source in corpora:
        _check_not_empty(source)
    # Validation ignores the subset, so that runs on different subsets can be compared.
    val_splits = [_open_split(*corpus, "val", DataConfig(), run_all) for corpus in everything]
    train_splits = corpora
    if config.data.is_subset:
        train_splits = [_open_split(*corpus, "train", DataConfig(), run_all) for corpus in trained]
    _check_cache(corpora)
    test_splits = [_open_split(*corpus, "test", DataConfig(), run_all) for corpus in everything]
    _check_no_leak(corpora, val_splits + test_splits, run_all, any(x.tars for x in all_listings))

    sizes = [Fraction(str(size)) for size in weights or [source.count for source in corpora]]
    corpora = [replace(s, weight=size / sum(sizes)) for s, size in zip(corpora, sizes, strict=True)]
    notes = [
        f"{urls.shown(listing.location)}: by their names, {len(tars['val'])} shard(s) are for "
        f"validation and {len(tars['test'])} for testing."
        for listing, tars in everything
        if tars["val"] or tars["test"]
    ]
    notes += [note for listing in all_listings for note in listing.notes]
    anchor = None
    if config.anchor:
        frames = RealFrames.open(config.anchor.frames, config.views.frame_size, "anchor.frames")
        share = Fraction(str(config.anchor.share))
        anchor = DataSource(frames.location, [frames], share / (1 - share))
        notes += frames.notes
    photos = open_photos(config)
    notes += photos.notes if photos else []
    real_episodes = [
        episode
        for listing in listings
        if listing.corpus
        for episode in listing.corpus.source["inputs"].get("real_episodes", ())
    ]
    twins = [Twin.open(Path(folder).expanduser()) for folder in config.validation.twins]
    return TrainingData(
        corpora,
        anchor,
        _weighted_by_size(val_splits),
        _weighted_by_size(train_splits),
        list(dict.fromkeys(notes)),  # One folder may give both the anchors and the backdrops.
        photos,
        real_episodes,
        twins,
    )


def open_photos(config: PretrainConfig) -> RealFrames | None:
    compositing = config.views.compositing
    if compositing and compositing.photos:
        return RealFrames.open(compositing.photos, backdrops.SIDE, "views.compositing.photos")
    return None


def _weighted_by_size(sources: list[DataSource]) -> list[DataSource]:
    return [replace(source, weight=Fraction(source.count)) for source in sources if source.count]


def _check_no_leak(
    train: list[DataSource], held_out: list[DataSource], run_all: RunAll, has_bare_tars: bool
) -> None:
    """A bare tar may be repacked from one of our corpora, so then their local tars are scanned."""

    def parts_of(sources: list[DataSource]) -> list[SourcePart]:
        parts = [part for source in sources for part in source.parts]
        if not has_bare_tars:
            return parts
        own = [p for p in parts if isinstance(p, CorpusShard) and not urls.is_url(p.location)]
        return parts + run_all([partial(ScannedShard.scan, p.location, DataConfig()) for p in own])

    if any(source.count for source in held_out):
        check_disjoint(parts_of(train), parts_of(held_out))


def _open_split(
    listing: CorpusListing, tars: Splits, split: str, subset: DataConfig, run_all: RunAll
) -> DataSource:
    name = urls.shown(listing.location)
    if listing.corpus is None:
        parts = run_all([partial(ScannedShard.scan, tar, subset) for tar in tars[split]])
        if any(isinstance(part, ScannedShard) and part.has_real_pairs for part in parts):
            raise InvarError(
                f"{name} holds real pairs, and only their corpus's manifest records which frames "
                "of the twin must then not be scored. Give --data that corpus's folder."
            )
        return DataSource(name, _estimate_lost_pairs(parts))
    listed = [_corpus_shard(listing.location, shard) for shard in listing.corpus.split(split)]
    if not subset.is_subset:
        return DataSource(name, list(listed))
    scanned = run_all([partial(ScannedShard.scan, part.location, subset) for part in listed])
    for index, (part, scan) in enumerate(zip(listed, scanned, strict=True)):
        if scan.sha256 != part.sha256:
            damage = part.damage or f"{urls.shown(part.location)} does not match its checksum"
            scanned[index] = SourcePart(location=part.location, damage=damage)
    return DataSource(name, _estimate_lost_pairs(scanned))


def _corpus_shard(folder: str, shard: Shard) -> CorpusShard:
    damage = None if urls.is_url(folder) else shard.damage(Path(folder), verify_hash=False)
    return CorpusShard(
        location=urls.beside(folder, f"{shard.name}.tar"),
        count=shard.count,
        sha256=shard.sha256,
        bytes=shard.bytes,
        damage=damage and f"{folder}/{damage}",
        lost=shard.count if damage else 0,
        folder=folder,
        shard=shard,
    )


def _estimate_lost_pairs(parts: list[SourcePart]) -> list[SourcePart]:
    """Take a damaged shard to have held as many pairs as the others, since nothing records it."""
    usual = statistics.median_high([part.count for part in parts if not part.damage] or [0])
    return [replace(p, lost=max(1, usual - p.count)) if p.damage else p for p in parts]


def _check_labels(corpora: list[DataSource], subset: DataConfig) -> None:
    shards = [part for source in corpora for part in source.parts if isinstance(part, ScannedShard)]
    for label, requested in subset.filters.items():
        known = set[str]().union(*(shard.labels[label] for shard in shards))
        for name in sorted(set(requested) - known):
            fix = suggest(name, known) if known else f"The samples' JSON names no {label}."
            raise InvarError(f"'data.{label}' has '{name}', which no training pair shows. {fix}")


def _check_not_empty(source: DataSource) -> None:
    if source.count:
        return
    shards = [part for part in source.parts if isinstance(part, ScannedShard)]
    if any(shard.unfiltered_count for shard in shards):
        cause = "none is in the subset that 'data' asks for. Widen it, or leave this corpus out"
    elif example := next((shard.example for shard in shards if shard.example), None):
        cause = f"its files have names like '{example}'. A pair is KEY.clean.jpg and KEY.rand0.jpg"
    elif damage := next((part.damage for part in source.parts if part.damage), None):
        cause = f"{damage}. Check the names of its shards"
    else:
        cause = "its shards are empty, or have val or test in their names, which holds them out"
        cause += ". Give --data some others too, or name them in --data.train"
    raise InvarError(f"{source.name} has no training pairs: {cause}.")


def _check_cache(corpora: list[DataSource]) -> None:
    """Refuse a cache that is so small that every sample would download its shard again."""
    needed = 0
    for source in corpora:
        sizes = sorted(part.bytes for part in source.parts if part.is_cached)
        needed += sum(sizes[-CACHED_WINDOWS * SHARDS_PER_WINDOW :])
    if needed > cache_limit():
        raise InvarError(
            f"Shuffling these shards needs a cache of {needed / 1e9:.3g} GB. Set INVAR_CACHE_GB "
            f"to {int(needed / 1e9) + 1}, and INVAR_CACHE to a folder that has the room."
        )
