"""The rules for `--out`: one writer, nobody else's files, and the same settings on resume."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, Generic

from filelock import Timeout

from invar._utils.files import PARTIAL, Format, Record, write_json
from invar._utils.locks import file_lock
from invar.errors import InvarError

LOCK = ".invar.lock"
_INPUTS = itemgetter("inputs")


class FolderBusyError(InvarError):
    """Another process holds the lock on this output."""


@dataclass(frozen=True)
class OutputFolder(Generic[Record]):
    """A command's output folder, and the JSON record in it that says how it was started."""

    path: Path
    record_name: str
    format: Format[Record]
    kind: str
    """What the folder is called in messages, such as "corpus"."""
    flag: str = "--out"
    patience_s: float = 0
    """How long to wait for another writer to finish."""

    def check_free(self) -> None:
        """Refuse someone else's folder. `claim` does so too, and this can run before slow work."""
        check_free(self.path, self.record_name, self.kind, self.flag)

    def lock(self) -> AbstractContextManager[None]:
        return sole_writer(self.path / LOCK, self.path, self.patience_s, self.flag)

    def read(self) -> Record | None:
        """The stored record, or None if the folder has not been started."""
        file = self.path / self.record_name
        return self.format.read(file) if file.exists() else None

    def write(self, record: Record) -> Record:
        """Store the record, and return it with its format's name and version."""
        stamped = self.format.stamp(record)
        write_json(self.path / self.record_name, stamped)
        return stamped

    @contextmanager
    def update(self, record: Record, merge: Callable[[Record, Record], Record]) -> Iterator[Record]:
        """Lock the folder, store `record` in it, and yield what is stored.

        If the folder has been started, `merge(stored, record)` gives what to store, or refuses.
        """
        self.check_free()
        with self.lock():
            stored = self.read()
            merged = record if stored is None else merge(stored, record)
            yield merged if merged is stored else self.write(merged)

    def claim(
        self, record: Record, identity: Callable[[Record], Mapping[str, Any]] = _INPUTS
    ) -> AbstractContextManager[Record]:
        """Lock the folder, and start it with `record` or resume it. Yields the stored record.

        `identity` gives the settings that must not change on resume: by default, its "inputs".
        """

        def keep_stored(stored: Record, requested: Record) -> Record:
            remedy = f"choose another {self.flag}"
            check_same(self.path, identity(stored), identity(requested), remedy)
            return stored

        return self.update(record, keep_stored)


def check_free(folder: Path, marker: str, kind: str, flag: str = "--out") -> None:
    """Refuse `folder` unless it is new, empty, or ours, which the file `marker` shows."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InvarError(f"{folder} is a file. Give {flag} a new or empty folder.")
    ignored = (LOCK, ".DS_Store", PARTIAL)
    others = sorted(path.name for path in folder.iterdir() if not path.name.endswith(ignored))
    # The marker is looked for last, since another job may be starting in this folder.
    if others and not (folder / marker).is_file():
        raise InvarError(
            f"{folder} already holds other files (such as {others[0]}) and is not an invar "
            f"{kind}. Give {flag} a new or empty folder."
        )


@contextmanager
def sole_writer(
    lock_file: Path, target: Path, patience_s: float = 0, flag: str = "--out", keep: bool = True
) -> Iterator[None]:
    """Lock `target` against other writers. The lock ends with the process, even if it is killed.

    Without `keep`, the lock's file is deleted afterwards. That suits an output that is written
    once, and that a later holder of the lock only checks.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(file_lock(lock_file, patience_s, keep))
        except Timeout:
            raise FolderBusyError(
                f"Another invar process is writing {target}. Wait for it, or choose another {flag}."
            ) from None
        yield


def sole_file_writer(path: Path, flag: str = "--out") -> AbstractContextManager[None]:
    """Lock one file for the moment that it takes to check it and write it."""
    return sole_writer(path.with_name(f".{path.name}{LOCK}"), path, 60, flag, keep=False)


def check_same(
    folder: Path,
    stored: Mapping[str, Any],
    requested: Mapping[str, Any],
    remedy: str = "choose another --out",
) -> None:
    """Refuse to resume `folder` with other settings, and name each difference."""
    if changes := list(_differences(stored, requested)):
        raise InvarError(
            f"{folder} was started with other settings: {'; '.join(changes)}. "
            f"Repeat those settings to resume it, or {remedy}."
        )


class Unrecorded:
    """A setting that a folder did not store, so that any value may resume it."""


def _differences(stored: Any, requested: Any, name: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(requested, dict):
        for key in {**stored, **requested}:
            field = f"{name}.{key}".lstrip(".")
            yield from _differences(stored.get(key), requested.get(key), field)
    elif stored != requested and not isinstance(stored, Unrecorded):
        yield f"{name} was {stored} and is now {requested}"
