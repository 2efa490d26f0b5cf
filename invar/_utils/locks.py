"""Locks between processes and machines, which end with their holder even if it is killed."""

import errno
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, LeaseCompromise, SoftFileLease, Timeout

LEASE_S = 60.0  # Every contender must use the same. NFS may cache a file's time for this long.
HEARTBEAT_S = 2.0
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def file_lock(path: Path, patience_s: float = 0, keep: bool = True) -> Iterator[None]:
    """Hold the lock at `path`, or raise `filelock.Timeout`. A negative patience has no limit.

    Where the file system has no `flock`, as Lustre often has not, the lock is a lease: a file that
    its holder keeps touching, and that others take over once it stops. Without `keep`, the lock's
    file is deleted afterwards.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock: BaseFileLock
    if has_flock(path):
        lock = FileLock(path)
        lock.acquire(timeout=patience_s)
    else:
        lock = _acquire_lease(path, patience_s)
        keep = True  # Releasing a lease deletes its file.
    try:
        yield
    finally:
        if not keep:
            with suppress(OSError):
                path.unlink()
        lock.release()


def has_flock(path: Path) -> bool:
    """Whether a file beside `path` can be locked by the kernel."""
    if sys.platform == "win32":
        return True
    import fcntl

    # Where this file needs a name for a moment, it ends like the lock's, which listings ignore.
    with tempfile.TemporaryFile(dir=path.parent, prefix=".", suffix=path.name[-32:]) as probe:
        try:
            fcntl.flock(probe.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in NO_FLOCK
    return True


def _acquire_lease(path: Path, patience_s: float) -> SoftFileLease:
    """Past `patience_s`, wait until the holder gives a sign of life or its lease has run out."""
    lease = SoftFileLease(
        path, lease_duration=LEASE_S, heartbeat_interval=HEARTBEAT_S, on_compromise=_exit_on_loss
    )
    started = time.monotonic()
    touched = _last_touched(path)
    touched_at = started
    while True:
        try:
            lease.acquire(timeout=HEARTBEAT_S)
            return lease
        except Timeout:
            now = time.monotonic()
            if (latest := _last_touched(path)) != touched:
                if 0 <= patience_s <= now - started:
                    raise
                touched = latest
                touched_at = now
            elif now - touched_at > 1.5 * LEASE_S:
                # filelock takes over only leases, and not the file that another kind of lock left.
                path.unlink(missing_ok=True)


def _last_touched(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return None


def _exit_on_loss(loss: LeaseCompromise) -> None:
    """End the process, since a lost lease is no longer renewed and lets a second writer in.

    Every output survives a kill, so ending at once is safe.
    """
    message = (
        f"invar: The lock {loss.lock_file} was lost ({loss.reason}), so another process may be "
        "writing there. Run the same command again to resume.\n"
    )
    os.write(2, os.fsencode(message))
    os._exit(1)
