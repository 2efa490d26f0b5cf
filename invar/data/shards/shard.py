"""One tar of samples and its sidecar. A shard exists once its sidecar does.

The standard library reads and writes the tars, because importing webdataset imports torch.
"""

import io
import json
import tarfile
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from invar._utils.files import Format, atomic, partial_of, remove, sha256, write_text
from invar._utils.folders import sole_writer
from invar.data.shards.sample import CorruptDataError, Sample
from invar.errors import InvarError

LOCKS = ".locks"
SIDECAR = Format("shard", 1, ("name", "split", "count", "bytes", "sha256", "stats", "offsets"))


@dataclass(frozen=True)
class Shard:
    name: str
    split: str
    count: int
    bytes: int
    sha256: str
    stats: dict[str, Any]

    def tar(self, folder: Path) -> Path:
        return folder / f"{self.name}.tar"

    def sidecar(self, folder: Path) -> Path:
        return folder / f"{self.name}.json"

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Shard":
        return cls(**{name: content[name] for name in cls.__dataclass_fields__})

    def read(self, folder: Path, index: int) -> Sample:
        return self.read_from(self.tar(folder), self.sidecar(folder), index)

    def read_from(self, tar: Path, sidecar: Path, index: int) -> Sample:
        """Read one sample, by seeking to the offset that the sidecar gives."""
        try:
            offsets, checksums = _places(sidecar, self.sha256, self.count)
        except (InvarError, TypeError, ValueError):
            raise CorruptDataError(f"{self.name}.json is damaged") from None
        with tar.open("rb") as handle:
            handle.seek(offsets[index])
            content = handle.read(offsets[index + 1] - offsets[index])
        key, files = "", {}
        with (
            suppress(tarfile.TarError),
            tarfile.open(fileobj=io.BytesIO(content), mode="r:") as members,
        ):
            for member in members:
                key, _, name = member.name.partition(".")
                files[name.lower()] = content[member.offset_data : member.offset_data + member.size]
        sample = Sample(key, files)
        # A JPEG with a few wrong bytes still decodes.
        if not files or (checksums is not None and checksums[index] != sample.checksum):
            raise CorruptDataError(f"{self.name}-{index:05d} in {self.name}.tar is damaged")
        return sample

    def damage(self, folder: Path, *, hash_it: bool) -> str | None:
        """What is wrong with this shard on disk, or None."""
        tar = self.tar(folder)
        for path in (tar, self.sidecar(folder)):
            if not path.is_file():
                return f"{path.name} is missing"
        if (size := tar.stat().st_size) != self.bytes:
            return f"{tar.name} has {size} bytes instead of {self.bytes}"
        if hash_it:
            if sha256(tar) != self.sha256:
                return f"{tar.name} does not match its checksum"
            if _sidecar_differs(self, folder):
                return f"{self.sidecar(folder).name} does not match its shard"
        return None


def write_shard(
    folder: Path, name: str, split: str, samples: Iterable[Sample], stats: dict[str, Any]
) -> Shard:
    """Write the tar, whole or not at all, then its sidecar. `stats` is read after `samples`."""
    path, sidecar = folder / f"{name}.tar", folder / f"{name}.json"
    with _sole_writer(folder, name):
        sidecar.unlink(missing_ok=True)
        places = _write_tar(path, samples)
        shard = Shard(name, split, len(places["crc32"]), path.stat().st_size, sha256(path), stats)
        write_text(sidecar, json.dumps(SIDECAR.stamp(asdict(shard) | places)))
    return shard


def discard_unfinished(folder: Path, name: str) -> None:
    """Remove what a stopped writer left of a shard, unless another is now at work on it."""
    for leftover in (partial_of(folder / f"{name}.{kind}") for kind in ("tar", "json")):
        if leftover.exists():
            with suppress(InvarError), _sole_writer(folder, name):
                remove(leftover)


def _sole_writer(folder: Path, name: str) -> AbstractContextManager[None]:
    return sole_writer(folder / LOCKS / name, folder / f"{name}.tar")


def _write_tar(path: Path, samples: Iterable[Sample]) -> dict[str, list[int]]:
    """Returns where each sample starts and the last one ends, and each sample's checksum."""
    offsets, checksums = [0], []
    with atomic(path) as partial, tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT) as tar:
        for sample in samples:
            for suffix, content in sample.files.items():
                member = tarfile.TarInfo(f"{sample.key}.{suffix}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
            offsets.append(tar.offset)
            checksums.append(sample.checksum)
    return {"offsets": offsets, "crc32": checksums}


@lru_cache(maxsize=256)
def _places(sidecar: Path, sha256: str, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    content = SIDECAR.read(sidecar)
    if content["sha256"] != sha256 or len(content["offsets"]) != count + 1:
        raise ValueError
    checksums = np.array(content["crc32"], np.int64) if "crc32" in content else None
    return np.array(content["offsets"], np.int64), checksums


def _sidecar_differs(shard: Shard, folder: Path) -> bool:
    try:
        sidecar = SIDECAR.read(shard.sidecar(folder))
    except InvarError:
        return True
    starts: dict[str, int] = {}
    with tarfile.open(shard.tar(folder)) as tar:
        for member in tar:
            starts.setdefault(member.name.partition(".")[0], member.offset)
        offsets = [*starts.values(), tar.offset]
    return Shard.from_json(sidecar) != shard or sidecar["offsets"] != offsets
