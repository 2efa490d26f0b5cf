"""The parts that a data source is made of, and the two kinds of shard among them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from invar.data.shards import CorruptDataError, Sample, Shard, remote, urls
from invar.data.shards.index import TarIndex
from invar.pretrain.loader.config import DataConfig


@dataclass(frozen=True, kw_only=True)
class SourcePart:
    """`count` samples that are read by index. This base class is a shard that is all lost."""

    location: str
    count: int = 0
    sha256: str = ""
    bytes: int = 0
    damage: str | None = None  # known before any of it is read
    lost: int = 0  # the pairs that this damage costs

    @property
    def planned(self) -> int:
        """How many samples there would be without damage."""
        return self.count + self.lost

    def read(self, index: int) -> Sample:
        raise CorruptDataError(self.damage or "")

    @property
    def is_cached(self) -> bool:
        """Whether it is read through a copy in the cache."""
        return False

    def prefetch(self) -> None:
        """Download it now, if it is remote."""


@dataclass(frozen=True, kw_only=True)
class CorpusShard(SourcePart):
    """A shard of an invar corpus, whose samples are located by its sidecar."""

    folder: str
    shard: Shard

    @property
    def planned(self) -> int:
        return self.count  # A lost pair keeps its position, so a repair keeps the order.

    def read(self, index: int) -> Sample:
        if self.damage:
            raise CorruptDataError(self.damage)
        return remote.read_listed(self.folder, self.shard, index)

    @property
    def is_cached(self) -> bool:
        return urls.is_url(self.folder)

    def prefetch(self) -> None:
        remote.listed_file(self.folder, self.shard).local(wait=False)


@dataclass(frozen=True, kw_only=True)
class ScannedShard(SourcePart):
    """A tar whose samples are located by a scan: another simulator's, or a subset of ours."""

    file: remote.ShardFile
    subset: DataConfig
    example: str | None  # the name of a file in it
    unfiltered_count: int
    has_real_pairs: bool
    labels: dict[str, set[str]] = field(compare=False)
    pair_hashes: np.ndarray = field(compare=False)  # uint64, with no regard to the subset

    @classmethod
    def scan(cls, location: str, subset: DataConfig) -> SourcePart:
        try:
            file = remote.ShardFile.find(location)
            tar, entries = TarIndex(file).load()
        except CorruptDataError as error:
            return SourcePart(location=location, damage=error.reason)
        labels: list[Mapping[str, Any]] = [entry["labels"] for entry in entries]
        damage = f"{urls.shown(location)} is cut short, damaged or not a tar"
        return cls(
            location=location,
            count=sum(map(subset.keeps, labels)),
            sha256=tar["sha256"],
            bytes=tar["bytes"],
            damage=None if tar["whole"] else damage,
            file=file,
            subset=subset,
            example=tar["example"],
            unfiltered_count=len(entries),
            has_real_pairs=any(entry["is_real"] for entry in entries),
            pair_hashes=np.array([int(entry["pair_hash"], 16) for entry in entries], np.uint64),
            labels={
                kind: {name for pair in labels for name in pair[kind] or ()}
                for kind in subset.filters
            },
        )

    def read(self, index: int) -> Sample:
        tar_index = TarIndex(self.file)
        return tar_index.read(_kept_offsets(tar_index, self.subset)[index])

    @property
    def is_cached(self) -> bool:
        return self.file.is_cached

    def prefetch(self) -> None:
        self.file.local(wait=False)


@lru_cache(maxsize=256)
def _kept_offsets(index: TarIndex, subset: DataConfig) -> np.ndarray:
    """Where the entries of the subset's samples start in the index."""
    if not subset.is_subset:
        return index.offsets()
    _, entries = index.load()
    return index.offsets()[[subset.keeps(entry["labels"]) for entry in entries]]
