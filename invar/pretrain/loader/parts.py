"""The pieces that a source is made of. Each holds `count` samples, and reads any one by number."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from invar._utils import images
from invar._utils.files import list_files
from invar.data.real.twin import is_twin
from invar.data.shards import CorruptDataError, Sample, Shard, remote
from invar.data.shards.index import index_of, read_files
from invar.errors import InvarError
from invar.pretrain.loader.config import LABELS, DataConfig

MAX_REAL_FRAMES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Part:
    location: str
    count: int = 0
    sha256: str = ""
    bytes: int = 0
    damage: str | None = None  # known before any of it is read
    lost: int = 0  # the pairs that this costs

    @property
    def planned(self) -> int:
        return self.count + self.lost

    def read(self, number: int) -> Sample:
        raise CorruptDataError(self.damage or "")

    def fetch_ahead(self) -> None:
        """Get it from the network now, if that is where it is."""


@dataclass(frozen=True, kw_only=True)
class ListedShard(Part):
    """One of ours, which its manifest and sidecar describe."""

    folder: str
    shard: Shard

    @property
    def planned(self) -> int:
        return self.count  # a lost pair keeps its position, so that repairs do not change the order

    def read(self, number: int) -> Sample:
        if self.damage:
            raise CorruptDataError(self.damage)
        sidecar = remote.local(remote.beside(self.folder, f"{self.shard.name}.json"), self.sha256)
        tar = remote.local(self.location, self.sha256)
        try:
            return self.shard.read_from(tar, sidecar, number)
        except CorruptDataError:
            if remote.is_url(self.location):
                remote.distrust(tar)
                remote.distrust(sidecar)
            raise

    def fetch_ahead(self) -> None:
        remote.local(self.location, self.sha256, wait=False)


@dataclass(frozen=True, kw_only=True)
class ScannedShard(Part):
    """Another simulator's, or one from which a subset is taken."""

    version: str
    subset: DataConfig
    example: str | None  # the name of a file in it
    pairs: int  # before the subset is taken
    labels: dict[str, set[str]] = field(compare=False)

    @classmethod
    def scan(cls, location: str, subset: DataConfig, version: str | None = None) -> Part:
        try:
            version = version or remote.version_of(location)
            with index_of(location, version).open("rb") as index:
                tar, *pairs = map(json.loads, index)
        except CorruptDataError as error:
            return Part(location=location, damage=error.reason)
        return cls(
            location=location,
            count=sum(subset.keeps(pair["labels"]) for pair in pairs),
            sha256=tar["sha256"],
            bytes=tar["bytes"],
            damage=None
            if tar["whole"]
            else f"{remote.shown(location)} is cut short, damaged or no tar",
            version=version,
            subset=subset,
            example=tar["example"],
            pairs=len(pairs),
            labels={
                label: {name for pair in pairs for name in pair["labels"][label] or ()}
                for label in LABELS
            },
        )

    def read(self, number: int) -> Sample:
        path = index_of(self.location, self.version)
        with path.open("rb") as index:
            index.seek(_kept_lines(path, self.subset)[number])
            entry = json.loads(index.readline())
        with remote.local(self.location, self.version).open("rb") as tar:
            sample = Sample(entry["key"], read_files(tar, entry["files"]))
        if sample.checksum != entry["crc32"]:
            raise CorruptDataError(f"{sample.key} has changed since the run began")
        return sample

    def fetch_ahead(self) -> None:
        remote.local(self.location, self.version, wait=False)


@lru_cache(maxsize=256)
def _kept_lines(index: Path, subset: DataConfig) -> np.ndarray:
    lines = index.read_bytes().splitlines(keepends=True)
    starts = np.cumsum([len(line) for line in lines[:-1]])
    if not subset.is_subset:
        return starts
    return starts[[subset.keeps(json.loads(line)["labels"]) for line in lines[1:]]]


@dataclass(frozen=True)
class RealFrame(Sample):
    picture: Image.Image

    def clean(self) -> Image.Image:
        return self.picture

    def randomized(self, draw: int = 0) -> Image.Image:
        return self.picture


@dataclass(frozen=True, kw_only=True)
class RealFrames(Part):
    names: list[str]
    side: int

    @classmethod
    def open(cls, location: str, side: int, setting: str) -> "RealFrames":
        folder = Path(location).expanduser()
        if not folder.is_dir():
            raise InvarError(f"'{setting}' is {folder}, which is not a folder. Check the path.")
        if any(map(is_twin, (folder.resolve(), *folder.resolve().parents))):
            raise InvarError(
                f"'{setting}' is in a twin, whose frames could then not be scored fairly. To train "
                "on some of its episodes, make real pairs with `invar render --twin`."
            )
        if not (names := list_files(folder, images.SUFFIXES, MAX_REAL_FRAMES)):
            raise InvarError(
                f"{folder} holds no pictures ({', '.join(images.SUFFIXES)}). Turn a video into "
                "some with: ffmpeg -i VIDEO -vf fps=2 FOLDER/%05d.jpg"
            )
        listing = "".join(f"{name} {(folder / name).stat().st_size}\n" for name in names)
        digest = hashlib.sha256(os.fsencode(listing)).hexdigest()
        return cls(location=str(folder), count=len(names), sha256=digest, names=names, side=side)

    def read(self, number: int) -> Sample:
        name = self.names[number]
        try:
            return RealFrame(name, {}, images.read_image(Path(self.location, name), self.side))
        except InvarError:
            raise CorruptDataError(f"{name} is damaged") from None
