"""Writing that never leaves half a file, and reading that checks a format's version."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from invar.errors import InvarError

PARTIAL = ".partial"
DEFAULT_CACHE_GB = 20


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
    """So that a name survives a power cut. Not every file system offers this."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}{PARTIAL}")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def list_files(folder: Path, suffixes: tuple[str, ...], limit: int) -> list[str]:
    """The relative names of those with these suffixes, at any depth. Hidden ones are left out."""
    names, seen = [], 0
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        if (seen := seen + len(files)) > limit:
            raise InvarError(f"{folder} holds over {limit} files. Give a smaller one.")
        wanted = (f for f in files if f.lower().endswith(suffixes) and not f.startswith("."))
        names += [(Path(parent) / f).relative_to(folder).as_posix() for f in wanted]
    return sorted(names)


def natural_order(name: str) -> list[int | str]:
    """A key that sorts frame2 before frame10."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def cache_bytes() -> float:
    """How large each kind of cache that is pruned may grow."""
    try:
        return float(os.environ.get("INVAR_CACHE_GB") or DEFAULT_CACHE_GB) * 1e9
    except ValueError:
        raise InvarError("INVAR_CACHE_GB is not a number. Set it to one, such as 50.") from None


def cache_folder(kind: str) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "invar"
    return Path(os.environ.get("INVAR_CACHE") or usual).expanduser() / kind


def prune_cache(folder: Path) -> None:
    """Delete the files that were used longest ago, until the rest fit."""
    files = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if path.is_file():
                files.append((path.stat(), path))
    excess = sum(status.st_size for status, _ in files) - cache_bytes()
    for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
        if excess > 0:
            path.unlink(missing_ok=True)
            excess -= status.st_size


def read_text(path: Path) -> str:
    """As editors and spreadsheets save it: UTF-8 or UTF-16, with or without a byte-order mark."""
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
class Format:
    """A stored format: its name, the version written today, and the fields that it must have."""

    name: str
    version: int
    fields: tuple[str, ...] = ()

    def stamp(self, content: dict[str, Any]) -> dict[str, Any]:
        return {"format": f"invar-{self.name}", "format_version": self.version, **content}

    def check(self, content: dict[str, Any], path: Path) -> dict[str, Any]:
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
        return content

    def read(self, path: Path) -> dict[str, Any]:
        return self.check(read_json(path), path)
