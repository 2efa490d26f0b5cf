"""Atomic writes, and JSON records that carry their format's version."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from invar.errors import InvarError, first_line

PARTIAL = ".partial"

Record = TypeVar("Record", bound=Mapping[str, Any])


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a name at which to write a file or a folder, and move it to `path` once whole."""
    partial = partial_of(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(partial)
    try:
        yield partial
        for file in list(partial.iterdir()) if partial.is_dir() else [partial]:
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
        if partial.is_dir():
            _sync_folder(partial)
        partial.replace(path)
        _sync_folder(path.parent)
    finally:
        remove(partial)


def _sync_folder(folder: Path) -> None:
    """Flush the folder's entries, so that a rename survives a power cut. Not every disk can."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def partial_of(path: Path) -> Path:
    """The hidden name under which `path` is written until it is whole."""
    return path.with_name(f".{path.name}{PARTIAL}")


def remove(path: Path) -> None:
    """Delete a file or a folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def list_files(
    folder: Path, suffixes: tuple[str, ...], limit: int, keep: Callable[[str], bool] = bool
) -> list[str]:
    """The relative names, at any depth, of visible files with these suffixes that pass `keep`."""
    names = []
    file_count = 0
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        resolved = os.path.realpath(parent)
        if resolved in visited:  # Links may form a loop.
            folders.clear()
            continue
        visited.add(resolved)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        file_count += len(files)
        if file_count > limit:
            raise InvarError(f"{folder} holds over {limit} files. Give a smaller folder.")
        for name in files:
            if name.lower().endswith(suffixes) and not name.startswith(".") and keep(name):
                names.append(Path(parent, name).relative_to(folder).as_posix())
    return sorted(names)


def write_tensors(path: Path, tensors: Mapping[str, Any], header: dict[str, str]) -> None:
    """Write a safetensors file. Its library reports a full disk with an error of its own."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    try:
        save_file({name: x.contiguous() for name, x in tensors.items()}, path, header or None)
    except SafetensorError as error:
        raise InvarError(
            f"{path.parent} cannot be written ({first_line(error)}). Free some space, and run the "
            "same command again to resume."
        ) from None


def natural_order(name: str) -> list[int | str]:
    """A key that sorts frame2 before frame10."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def read_text(path: Path) -> str:
    """Read text as editors and spreadsheets save it: UTF-8, or UTF-16 with a byte-order mark."""
    content = path.read_bytes()
    is_utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InvarError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from None
    if not isinstance(content, dict):
        raise InvarError(f"{path} does not hold a JSON object. Restore it from a copy.")
    return content


def sha256(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


@dataclass(frozen=True)
class Format(Generic[Record]):
    """A stored JSON format. `Record` is the TypedDict that describes its content."""

    name: str
    version: int
    """The version that is written, and the newest that can be read."""
    fields: tuple[str, ...] = ()
    """The keys without which a file counts as damaged."""

    def stamp(self, content: Record) -> Record:
        """Add the format's name and version."""
        header = {"format": f"invar-{self.name}", "format_version": self.version}
        return cast(Record, {**header, **content})

    def check(self, content: Mapping[str, Any], path: Path) -> Record:
        """Refuse content of another format or a newer version. `path` is for the message."""
        version = content.get("format_version")
        if content.get("format") != f"invar-{self.name}" or not isinstance(version, int):
            raise InvarError(f"{path} does not describe an invar {self.name}. Check the path.")
        if version > self.version:
            raise InvarError(
                f"{path} has {self.name} format {version}, and this invar reads up to "
                f"{self.version}. Upgrade invar."
            )
        if missing := [field for field in self.fields if field not in content]:
            raise InvarError(f"{path} lacks {', '.join(missing)}. Restore it from a copy.")
        return cast(Record, content)

    def read(self, path: Path) -> Record:
        return self.check(read_json(path), path)
