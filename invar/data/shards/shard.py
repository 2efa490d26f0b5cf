"""One tar of samples and its sidecar. A shard exists once its sidecar does.

The standard library reads and writes the tars, because importing webdataset imports torch.
"""

import io
import json
import tarfile
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NotRequired, TypedDict, cast

import numpy as np

from invar._utils.files import Format, atomic, partial_of, remove, sha256, write_text
from invar._utils.folders import sole_writer
from invar.data.shards.reader import SampleLocation, read_sample
from invar.data.shards.sample import CorruptDataError, Sample
from invar.errors import InvarError

LOCKS = ".locks"
MAX_BUFFER_BYTES = 2**24


class CameraYield(TypedDict):
    """One camera's views in a shard: those written, and those rejected by reason."""

    pairs: int
    rejected: dict[str, int]


class ShardStats(TypedDict):
    """What it took to render a shard."""

    rejected: dict[str, int]
    """The number of views that were not written, by reason."""
    cpu_seconds: float
    cameras: NotRequired[dict[str, CameraYield]]


class ShardRecord(TypedDict):
    """The fields of `Shard`, as a manifest and a sidecar store them."""

    name: str
    split: str
    count: int
    bytes: int
    sha256: str
    stats: ShardStats


class Sidecar(ShardRecord):
    """The content of a sidecar: its shard's record, and where the samples lie."""

    offsets: list[int]
    """Where each sample starts, and where the last one ends."""
    crc32: list[int]


SIDECAR = Format[Sidecar]("shard", 1, tuple(Sidecar.__annotations__))


@dataclass(frozen=True)
class Shard:
    """One tar of a corpus, as its manifest lists it."""

    name: str
    split: str
    count: int
    bytes: int
    sha256: str
    stats: ShardStats

    def tar(self, folder: Path) -> Path:
        return folder / f"{self.name}.tar"

    def sidecar(self, folder: Path) -> Path:
        return folder / f"{self.name}.json"

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Shard":
        return cls(**{name: content[name] for name in cls.__dataclass_fields__})

    def read(self, folder: Path, index: int) -> Sample:
        return self.read_from(self.tar(folder), self.sidecar(folder), index)

    def read_from(self, tar: Path, sidecar: Path, index: int) -> Sample:
        """Read one sample from these copies of the shard's two files."""
        try:
            offsets, checksums = _read_sidecar(sidecar, self.sha256, self.count)
        except (InvarError, TypeError, ValueError):
            raise CorruptDataError(f"{self.name}.json is damaged") from None
        start, end = offsets[index : index + 2].tolist()
        # The buffer holds the whole sample, so that its headers and files cost one read.
        with tar.open("rb", buffering=min(max(end - start, 512), MAX_BUFFER_BYTES)) as file:
            key, spans = _read_headers(file, start, end)
            location = SampleLocation(key or f"{self.name}-{index:05d}", spans, checksums[index])
            return read_sample(file, location, f"{self.name}.tar")

    def damage(self, folder: Path, *, verify_hash: bool) -> str | None:
        """What is wrong with this shard on disk, or None."""
        return self.damage_in(self.tar(folder), self.sidecar(folder), verify_hash=verify_hash)

    def damage_in(self, tar: Path, sidecar: Path, *, verify_hash: bool) -> str | None:
        """What is wrong with these copies of the shard's two files, or None."""
        for path, suffix in ((tar, "tar"), (sidecar, "json")):
            if not path.is_file():
                return f"{self.name}.{suffix} is missing"
        if (size := tar.stat().st_size) != self.bytes:
            return f"{self.name}.tar has {size} bytes instead of {self.bytes}"
        if verify_hash:
            if sha256(tar) != self.sha256:
                return f"{self.name}.tar does not match its checksum"
            if _sidecar_differs(self, tar, sidecar):
                return f"{self.name}.json does not match its shard"
        return None


def write_shard(
    folder: Path, name: str, split: str, samples: Iterable[Sample], stats: Mapping[str, Any]
) -> Shard:
    """Write the tar, whole or not at all, then its sidecar. `stats` is read after `samples`."""
    path = folder / f"{name}.tar"
    sidecar = folder / f"{name}.json"
    with _sole_writer(folder, name):
        sidecar.unlink(missing_ok=True)
        offsets, checksums = _write_tar(path, samples)
        content = Sidecar(
            name=name,
            split=split,
            count=len(checksums),
            bytes=path.stat().st_size,
            sha256=sha256(path),
            stats=cast(ShardStats, stats),
            offsets=offsets,
            crc32=checksums,
        )
        write_text(sidecar, json.dumps(SIDECAR.stamp(content)))
    return Shard.from_json(content)


def discard_unfinished(folder: Path, name: str) -> None:
    """Remove what a stopped writer left of a shard, unless another is now at work on it."""
    for leftover in (partial_of(folder / f"{name}.{kind}") for kind in ("tar", "json")):
        if leftover.exists():
            with suppress(InvarError), _sole_writer(folder, name):
                remove(leftover)


def _sole_writer(folder: Path, name: str) -> AbstractContextManager[None]:
    return sole_writer(folder / LOCKS / name, folder / f"{name}.tar")


def _write_tar(path: Path, samples: Iterable[Sample]) -> tuple[list[int], list[int]]:
    """Returns where each sample starts and the last one ends, and each sample's checksum."""
    offsets = [0]
    checksums = []
    with atomic(path) as partial, tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT) as tar:
        for sample in samples:
            for suffix, content in sample.files.items():
                member = tarfile.TarInfo(f"{sample.key}.{suffix}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
            offsets.append(tar.offset)
            checksums.append(sample.checksum)
    return offsets, checksums


def _read_headers(file: IO[bytes], start: int, end: int) -> tuple[str, dict[str, list[int]]]:
    """Find the key and the files' spans of the sample between these offsets."""
    key = ""
    spans = {}
    file.seek(start)
    with suppress(tarfile.TarError), tarfile.open(fileobj=file, mode="r:") as tar:
        while (member := tar.next()) and member.offset_data + member.size <= end:
            key, _, name = member.name.partition(".")
            spans[name.lower()] = [member.offset_data, member.size]
            if tar.offset >= end:
                break
    return key, spans


@lru_cache(maxsize=256)
def _read_sidecar(sidecar: Path, expected_hash: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the offsets and the checksums, if the sidecar is that of this shard."""
    content = SIDECAR.read(sidecar)
    offsets = np.array(content["offsets"], np.int64)
    checksums = np.array(content["crc32"], np.int64)
    if content["sha256"] != expected_hash or len(offsets) != count + 1 or len(checksums) != count:
        raise ValueError
    return offsets, checksums


def _sidecar_differs(shard: Shard, tar_path: Path, sidecar_path: Path) -> bool:
    try:
        sidecar = SIDECAR.read(sidecar_path)
    except InvarError:
        return True
    starts: dict[str, int] = {}
    with tarfile.open(tar_path) as tar:
        for member in tar:
            starts.setdefault(member.name.partition(".")[0], member.offset)
        offsets = [*starts.values(), tar.offset]
    return Shard.from_json(sidecar) != shard or sidecar["offsets"] != offsets
