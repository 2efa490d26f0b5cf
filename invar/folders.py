"""The rules for `--out`: one writer, nobody else's files, and the same settings on resume."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from invar.errors import InvarError
from invar.files import PARTIAL

LOCK = ".invar.lock"


class Busy(InvarError):
    """Another process is writing there."""


def check_free(folder: Path, marker: str, kind: str, flag: str = "--out") -> None:
    """Refuse `folder` unless it is new, empty, or ours, which the file `marker` shows."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InvarError(f"{folder} is a file. Give {flag} a new or empty folder.")
    ignored = (LOCK, ".DS_Store", PARTIAL)
    others = sorted(path.name for path in folder.iterdir() if not path.name.endswith(ignored))
    if others and not (folder / marker).is_file():  # in this order, as another job may be starting
        raise InvarError(
            f"{folder} already holds other files (such as {others[0]}) and is no invar {kind}. "
            f"Give {flag} a new or empty folder."
        )


def claim(
    folder: Path, marker: str, kind: str, patience_s: float = 0, flag: str = "--out"
) -> AbstractContextManager[None]:
    check_free(folder, marker, kind, flag)
    return sole_writer(folder / LOCK, folder, patience_s, flag)


@contextmanager
def sole_writer(
    lock_file: Path, target: Path, patience_s: float = 0, flag: str = "--out"
) -> Iterator[None]:
    """Be the only writer of `target`. The lock ends with the process, however that ends."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=patience_s)
    except Timeout:
        raise Busy(
            f"Another invar process is writing {target}. Wait for it, or choose another {flag}."
        ) from None
    try:
        yield
    finally:
        lock.release()


def check_same(
    folder: Path,
    stored: dict[str, Any],
    wanted: dict[str, Any],
    way_out: str = "choose another --out",
) -> None:
    """Refuse to resume `folder` with other settings, and name each difference."""
    if changes := list(_differences(stored, wanted)):
        raise InvarError(
            f"{folder} was started with other settings: {'; '.join(changes)}. "
            f"Repeat those settings to resume it, or {way_out}."
        )


def _differences(stored: Any, wanted: Any, name: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for key in {**stored, **wanted}:
            yield from _differences(stored.get(key), wanted.get(key), f"{name}.{key}".lstrip("."))
    elif stored != wanted:
        yield f"{name} was {stored} and is now {wanted}"
