"""Where each pair lies in any tar, and what it shows. A tar is scanned once, and that is cached."""

import itertools
import json
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from invar._utils.cache import Cache
from invar._utils.files import sha256
from invar.data.shards import CorruptDataError, Sample, remote

VERSION = 1
MAX_FILE_BYTES = 64 * 2**20
# Matched from the end, so that a key may hold dots.
MEMBER = re.compile(r"(.+)\.((?:clean|seg|rand\d+)\.(?:jpe?g|png)|json)", re.IGNORECASE | re.DOTALL)

Member = tuple[str, str, list[int]]  # a key, what follows it, and the offset and size


def index_of(location: str, version: str) -> Path:
    """JSON lines: the first is about the tar, and each of the others about a pair."""

    def write(path: Path) -> None:
        lines = _scan(remote.local(location, version))
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))

    return Cache("indexes", evict=False).file(f"{location} {VERSION} {version}", write)


def read_files(tar: IO[bytes], spans: dict[str, list[int]]) -> dict[str, bytes]:
    files = {}
    for name, (offset, size) in spans.items():
        tar.seek(offset)
        files[name] = tar.read(size)
    return files


def _scan(path: Path) -> list[dict[str, Any]]:
    members: list[Member] = []
    example, is_whole, size = None, False, path.stat().st_size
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
        pairs = [
            _entry(Sample(key, read_files(file, files)), files)
            for key, files in _by_key(members)
            if any(name.startswith(("clean", "rand")) for name in files)
        ]
    return [{"sha256": sha256(path), "bytes": size, "whole": is_whole, "example": example}, *pairs]


def _by_key(members: list[Member]) -> Iterator[tuple[str, dict[str, list[int]]]]:
    """A sample's files may lie anywhere, unless keys repeat: then only neighbours can belong."""
    if len({(key, name) for key, name, _ in members}) == len(members):
        members = sorted(members)
    for key, neighbours in itertools.groupby(members, lambda member: member[0]):
        files: dict[str, list[int]] = {}
        for _, name, span in neighbours:
            if name in files:
                yield key, files
                files = {}
            files[name] = span
        yield key, files


def _entry(sample: Sample, spans: dict[str, list[int]]) -> dict[str, Any]:
    try:
        record = sample.record
    except CorruptDataError:
        record = {}  # training needs only the images
    labels = {
        "episode": str(record.get("episode", sample.key)),
        "robots": [str(record["robot"])] if "robot" in record else None,
        "tasks": [str(record["task"])] if "task" in record else None,
        "objects": _objects(record),
    }
    return {"key": sample.key, "files": spans, "crc32": sample.checksum, "labels": labels}


def _objects(record: dict[str, Any]) -> list[str] | None:
    """The kinds in view. A scene numbers its objects, as in sponge_4."""
    if isinstance(record.get("objects"), list):
        return list(map(str, record["objects"]))
    with suppress(KeyError, TypeError, AttributeError):
        names = (part["name"] for part in record["mask_ids"].values() if part["role"] == "object")
        return sorted({re.sub(r"_\d+$", "", name) for name in names})
    return None
