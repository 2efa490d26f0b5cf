"""The on-disk cache, which every process of a machine shares."""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from invar._utils.files import atomic
from invar._utils.locks import file_lock
from invar._utils.progress import console
from invar.errors import InvarError

DEFAULT_LIMIT_GB = 20
EVICT_EVERY = 0.05  # This share of the limit is written between two scans of the folder.
CRC_BYTES = 4
LOCKS = 256  # Entries share locks, so that the cache does not fill with lock files.


def cache_limit() -> float:
    """The size limit for each kind of entry, in bytes."""
    try:
        return float(os.environ.get("INVAR_CACHE_GB") or DEFAULT_LIMIT_GB) * 1e9
    except ValueError:
        raise InvarError("INVAR_CACHE_GB is not a number. Set it to one, such as 50.") from None


class Cache:
    """A folder of cached entries of one kind. A key must hold all that decides its entry.

    Small entries go through `read` and `write`. They end in a CRC, so a damaged one counts as
    absent, and work goes on without them if the disk refuses. Large ones go through `file`. With
    `evict`, entries over the size limit are deleted, the least recently used first.
    """

    def __init__(self, kind: str, evict: bool = True) -> None:
        default_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "invar"
        self.folder = Path(os.environ.get("INVAR_CACHE") or default_root).expanduser() / kind
        self.evict = evict
        self._is_writable = not evict or cache_limit() > 0
        self._bytes_until_eviction = 0.0

    def path(self, key: str | bytes) -> Path:
        return self.folder / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]

    def read(self, key: str | bytes) -> bytes | None:
        path = self.path(key)
        _mark_used(path)
        with suppress(OSError):
            stored = path.read_bytes()
            content = stored[:-CRC_BYTES]
            if stored[-CRC_BYTES:] == _crc(content):
                return content
        return None

    def write(self, key: str | bytes, content: bytes) -> None:
        if not self._is_writable:
            return
        path = self.path(key)
        # Several processes may write one entry at once, so each has its own temporary file.
        partial = path.with_suffix(f".{os.getpid()}")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(content + _crc(content))
            partial.replace(path)
            self._bytes_until_eviction -= len(content)
            if self._bytes_until_eviction < 0:
                self._evict()
                self._bytes_until_eviction = EVICT_EVERY * cache_limit()
        except OSError as error:
            self._is_writable = False
            with suppress(OSError):
                partial.unlink()
            console.print(
                f"{self.folder.name.capitalize()} are not being cached: {self.folder}: "
                f"{error.strerror}. Set INVAR_CACHE to another folder."
            )

    def file(self, key: str | bytes, create: Callable[[Path], object], wait: bool = True) -> Path:
        """The entry's path. If it is absent, one process calls `create` with a path to write.

        Without `wait`, this returns at once if another process is creating it.
        """
        path = self.path(key)
        _mark_used(path)
        if path.exists():
            return path
        lock = self.folder / "locks" / str(int(path.name, 16) % LOCKS)
        with suppress(Timeout), file_lock(lock, -1 if wait else 0):
            if not path.exists():
                self._evict()
                with atomic(path) as partial:
                    create(partial)
        return path

    def _evict(self) -> None:
        if not self.evict:
            return
        entries = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                if path.is_file():
                    entries.append((path.stat(), path))
        excess = sum(status.st_size for status, _ in entries) - cache_limit()
        for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
            if excess > 0:
                path.unlink(missing_ok=True)
                excess -= status.st_size


def _crc(content: bytes) -> bytes:
    """It starts from 1, so that a file of four zeros is not a valid, empty entry."""
    return zlib.crc32(content, 1).to_bytes(CRC_BYTES)


def _mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)
