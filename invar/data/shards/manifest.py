"""A corpus on disk: the manifest, which gathers the sidecars, and reading through it."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from invar._utils.files import Format, write_json
from invar.data.shards.sample import Sample
from invar.data.shards.shard import LOCKS, Shard, ShardRecord
from invar.errors import InvarError

SPLITS = ("train", "val", "test")
MANIFEST = "manifest.json"
REPAIR = "Run the `invar render` command that made it again: it renders only what is missing."
# A manifest names files in its own folder only: no parent, URL, query or command.
SHARD_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


class CorpusInputs(TypedDict, total=False):
    """What a corpus was rendered from. Files are given by their hashes."""

    scene: str
    states: str
    state_count: int
    cut_by_time: bool  # whether the states had too few episodes to be split by episode
    demonstrations: str
    environment: str
    meshes: str
    textures: str
    backgrounds: str
    calibration: str
    plate_sources: dict[str, list[int]]  # the real frames that the background plates were made of
    twin: str
    episodes: list[str]  # the twin's, by name
    real_episodes: list[str]  # the hashes of those episodes and of their frames


class MadeWith(TypedDict):
    """The versions and the OpenGL renderer that wrote some of a corpus's shards."""

    invar: str
    mujoco: str
    gl_renderer: str


class CorpusSource(TypedDict):
    """What the states came from, and what rendered them."""

    inputs: CorpusInputs
    made_with: NotRequired[list[MadeWith]]  # A corpus of real pairs has none.


class Manifest(TypedDict):
    """The content of manifest.json."""

    config: dict[str, Any]
    source: CorpusSource
    planned_pairs: int
    pairs: dict[str, int]
    rejected: dict[str, int]
    shards: list[ShardRecord]


FORMAT = Format[Manifest]("corpus", 1, ("config", "source", "planned_pairs", "shards"))


@dataclass(frozen=True)
class Corpus:
    """A folder of shards that `invar render` wrote, and what they were rendered from."""

    folder: Path
    config: dict[str, Any]
    source: CorpusSource
    planned_pairs: int
    shards: list[Shard]
    label: str = ""
    """What the user gave, if that was not the local folder of one manifest."""

    @property
    def name(self) -> str:
        return self.label or str(self.folder)

    @classmethod
    def read(cls, folder: Path) -> "Corpus":
        """The corpus as its manifest describes it, whole or not."""
        if not (folder / MANIFEST).is_file():
            check_manifest_kept(folder)
            if (folder / "corpus" / MANIFEST).is_file():
                raise InvarError(f"{folder} is not a corpus. Did you mean {folder / 'corpus'}?")
            state = "does not exist" if not folder.exists() else f"has no {MANIFEST}"
            raise InvarError(
                f"{folder} is not a corpus: it {state}. Check the path, or make one with "
                f"`invar render --config quickstart --out {folder}`."
            )
        return cls.from_json(FORMAT.read(folder / MANIFEST), folder)

    @classmethod
    def from_json(cls, manifest: Manifest, folder: Path) -> "Corpus":
        try:
            shards = [Shard.from_json(entry) for entry in manifest["shards"]]
            if not all(SHARD_NAME.fullmatch(shard.name) for shard in shards):
                raise ValueError
        except (KeyError, TypeError, ValueError):
            raise InvarError(
                f"{folder / MANIFEST} has a malformed list of shards. Restore it."
            ) from None
        return cls(
            folder, manifest["config"], manifest["source"], manifest["planned_pairs"], shards
        )

    @classmethod
    def open(cls, folder: Path) -> "Corpus":
        """The corpus, after a quick check that all of it is there."""
        corpus = cls.read(folder)
        if problem := next(corpus.problems(), None):
            raise InvarError(f"The corpus {folder} cannot be used: {problem}. {REPAIR}")
        return corpus

    def to_json(self) -> Manifest:
        return {
            "config": self.config,
            "source": self.source,
            "planned_pairs": self.planned_pairs,
            "pairs": {split: self.count(split) for split in SPLITS},
            "rejected": dict(self.rejected),
            "shards": [cast(ShardRecord, asdict(shard)) for shard in self.shards],
        }

    def write_manifest(self) -> None:
        write_json(self.folder / MANIFEST, FORMAT.stamp(self.to_json()))

    @property
    def unfinished(self) -> str | None:
        """A description of what has not been rendered yet, or None."""
        count = sum(shard.count for shard in self.shards)
        if count < self.planned_pairs:
            return f"it is unfinished, with {count} of {self.planned_pairs} pairs"
        return None

    def problems(self) -> Iterator[str]:
        """Describe whatever is missing or has the wrong size, without reading any shard."""
        if self.unfinished:
            yield self.unfinished
        for shard in self.shards:
            if damage := shard.damage(self.folder, verify_hash=False):
                yield damage

    def split(self, split: str) -> list[Shard]:
        return [shard for shard in self.shards if shard.split == split]

    def count(self, split: str) -> int:
        return sum(shard.count for shard in self.split(split))

    @property
    def rejected(self) -> Counter[str]:
        """Views that were rendered but not written, by reason."""
        return sum((Counter(shard.stats["rejected"]) for shard in self.shards), Counter())

    @property
    def fingerprint(self) -> str:
        """A hash of the content, which does not depend on where the folder is."""
        hashes = "".join(sorted(shard.sha256 for shard in self.shards))
        return hashlib.sha256(hashes.encode()).hexdigest()[:16]

    def evenly_spaced(self, split: str, limit: int) -> list[tuple[Shard, int]]:
        """The shards and indices of at most `limit` samples, evenly spaced through a split."""
        shards = self.split(split)
        starts = np.cumsum([0] + [shard.count for shard in shards])
        count = min(limit, starts[-1])
        positions = np.arange(count) * starts[-1] // max(count, 1)
        owners = np.searchsorted(starts, positions, side="right") - 1
        return [(shards[i], int(at - starts[i])) for i, at in zip(owners, positions, strict=True)]

    def find(self, key: str) -> Sample:
        name, _, index = key.rpartition("-")
        for shard in self.shards:
            if shard.name == name and index.isdecimal() and int(index) < shard.count:
                return shard.read(self.folder, int(index))
        raise InvarError(f"{self.name} has no sample '{key}'. Keys look like train-000000-00012.")

    def samples(self, split: str, limit: int) -> Iterator[Sample]:
        for shard, index in self.evenly_spaced(split, limit):
            yield shard.read(self.folder, index)


def check_manifest_kept(folder: Path) -> None:
    if (folder / LOCKS).is_dir() and not (folder / MANIFEST).is_file():
        raise lost_manifest(str(folder))


def lost_manifest(corpus: str) -> InvarError:
    return InvarError(
        f"The corpus {corpus} has lost its {MANIFEST}, which held its settings. Restore that "
        "file from a copy, or render into a new folder."
    )
