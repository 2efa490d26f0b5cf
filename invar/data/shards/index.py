"""Locating the samples of a tar that has no sidecar, by scanning it once into a cached index."""

import itertools
import json
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from invar._utils.cache import Cache
from invar._utils.files import sha256
from invar.data.overlap import pair_hash
from invar.data.shards import CorruptDataError, Sample, urls
from invar.data.shards.reader import SampleLocation, Spans, read_sample, read_unchecked
from invar.data.shards.remote import ShardFile

VERSION = 4
MAX_FILE_BYTES = 64 * 2**20
# This is matched from the end, so that a key may hold dots.
MEMBER = re.compile(r"(.+)\.((?:clean|seg|rand\d+)\.(?:jpe?g|png)|json)", re.IGNORECASE | re.DOTALL)

Member = tuple[str, str, list[int]]  # a key, what follows it, and the offset and size


class TarSummary(TypedDict):
    """The first line of an index."""

    sha256: str
    bytes: int
    whole: bool
    count: int
    example: str | None
    """The name of one file in the tar, for error messages."""


class IndexEntry(TypedDict):
    """An index's line for one sample."""

    key: str
    files: Spans
    crc32: int
    pair_hash: str
    is_real: bool
    labels: dict[str, str | list[str] | None]
    """What subsets are chosen by: its "episode", and its lists "robots", "tasks" and "objects"."""


@dataclass(frozen=True)
class TarIndex:
    """The index of one version of a local or remote tar, as JSON lines in the cache."""

    tar: ShardFile

    def load(self) -> tuple[TarSummary, list[IndexEntry]]:
        """Read the whole index. If the cached one is damaged, the tar is scanned again."""
        with suppress(ValueError):
            return self._parse()
        self._file().unlink(missing_ok=True)
        return self._parse()

    def _parse(self) -> tuple[TarSummary, list[IndexEntry]]:
        summary, *entries = map(json.loads, self._file().read_bytes().splitlines())
        if len(entries) != summary["count"]:
            raise ValueError("the index is cut short")
        return summary, entries

    def offsets(self) -> np.ndarray:
        """Where each entry starts in the index, which is all that a reader keeps in memory."""
        lines = self._file().read_bytes().splitlines(keepends=True)
        return np.cumsum([len(line) for line in lines[:-1]])

    def read(self, offset: int) -> Sample:
        """Read the sample whose entry starts at `offset`."""
        with self._file().open("rb") as index:
            index.seek(offset)
            entry: IndexEntry = json.loads(index.readline())
        location = SampleLocation(entry["key"], entry["files"], entry["crc32"])
        with self.tar.local().open("rb") as tar:
            return read_sample(tar, location, urls.shown(self.tar.location))

    def _file(self) -> Path:
        def write(path: Path) -> None:
            lines = _scan(self.tar.local())
            path.write_text("".join(json.dumps(line) + "\n" for line in lines))

        key = f"{VERSION} {self.tar.key}"
        return Cache("indexes", evict=False).file(key, write)


def _scan(path: Path) -> list[TarSummary | IndexEntry]:
    members: list[Member] = []
    example = None
    is_whole = False
    size = path.stat().st_size
    with path.open("rb") as file:
        with suppress(tarfile.TarError), tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                if not member.isfile() or Path(member.name).name.startswith("._"):
                    continue
                example = example or member.name
                fits = member.size <= min(MAX_FILE_BYTES, size - member.offset_data)
                if fits and (match := MEMBER.fullmatch(member.name)):
                    members.append((match[1], match[2].lower(), [member.offset_data, member.size]))
            # tarfile takes a damaged header for the end, where there should only be zeros.
            file.seek(tar.offset)
            rest = file.read(2**20)
            is_whole = bool(rest) and not rest.strip(b"\0")
        entries = [
            _entry(read_unchecked(file, key, files), files)
            for key, files in _by_key(members)
            if any(name.startswith(("clean", "rand")) for name in files)
        ]
    summary = TarSummary(
        sha256=sha256(path), bytes=size, whole=is_whole, count=len(entries), example=example
    )
    return [summary, *entries]


def _by_key(members: list[Member]) -> Iterator[tuple[str, dict[str, list[int]]]]:
    """Group files into samples. They may lie anywhere, or side by side if keys repeat."""
    if len({(key, name) for key, name, _ in members}) == len(members):
        members = sorted(members)
    for key, neighbors in itertools.groupby(members, lambda member: member[0]):
        files: dict[str, list[int]] = {}
        for _, name, span in neighbors:
            if name in files:
                yield key, files
                files = {}
            files[name] = span
        yield key, files


def _entry(sample: Sample, spans: Spans) -> IndexEntry:
    try:
        record = sample.record
    except CorruptDataError:
        record = {}  # Training needs only the images.
    labels: dict[str, str | list[str] | None] = {
        "episode": str(record.get("episode", sample.key)),
        "robots": [str(record["robot"])] if "robot" in record else None,
        "tasks": [str(record["task"])] if "task" in record else None,
        "objects": _objects(record),
    }
    return IndexEntry(
        key=sample.key,
        files=spans,
        crc32=sample.checksum,
        pair_hash=pair_hash(sample),
        is_real="twin" in record,
        labels=labels,
    )


def _objects(record: dict[str, Any]) -> list[str] | None:
    """The kinds of object in view. A scene numbers its objects, as in sponge_4."""
    if isinstance(record.get("objects"), list):
        return list(map(str, record["objects"]))
    with suppress(KeyError, TypeError, AttributeError):
        names = (part["name"] for part in record["mask_ids"].values() if part["role"] == "object")
        return sorted({re.sub(r"_\d+$", "", name) for name in names})
    return None
