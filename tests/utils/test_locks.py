"""Locks on a file system without flock, between processes that believe they are on other nodes."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from invar import InvarError
from invar._utils import locks
from invar._utils.cache import Cache
from invar._utils.folders import LOCK, sole_writer

LEASE_S = 1.0
HEARTBEAT_S = 0.1
HOLDER = f"""
import errno, fcntl, socket, sys, time
from pathlib import Path

def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = flock
socket.gethostname = lambda: "another-node"
from invar._utils import locks

locks.LEASE_S, locks.HEARTBEAT_S = {LEASE_S}, {HEARTBEAT_S}
with locks.file_lock(Path(sys.argv[1])):
    print("holding", flush=True)
    time.sleep(60)
"""


def remove_flock(monkeypatch, code=errno.ENOSYS):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_S", LEASE_S)
    monkeypatch.setattr(locks, "HEARTBEAT_S", HEARTBEAT_S)


@contextmanager
def held_on_another_node(lock):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER, lock], **pipes) as holder:
        try:
            assert holder.stdout.readline() == "holding\n"
            assert "another-node" in lock.read_text()
            yield holder
        finally:
            holder.kill()


def test_a_live_holder_keeps_its_lock_and_a_killed_one_loses_it(tmp_path, monkeypatch):
    remove_flock(monkeypatch)
    lock = tmp_path / LOCK
    with (
        held_on_another_node(lock),
        pytest.raises(InvarError, match="Another invar process"),
        sole_writer(lock, tmp_path, patience_s=1.5 * LEASE_S),
    ):
        pass
    assert lock.exists()
    with sole_writer(lock, tmp_path):
        assert "another-node" not in lock.read_text()
    assert list(tmp_path.iterdir()) == []


def test_a_suspended_holder_that_lost_its_lock_stops_when_it_wakes(tmp_path, monkeypatch):
    remove_flock(monkeypatch)
    with held_on_another_node(tmp_path / LOCK) as holder:
        holder.send_signal(signal.SIGSTOP)
        with sole_writer(tmp_path / LOCK, tmp_path):
            holder.send_signal(signal.SIGCONT)
            assert holder.wait(30) == 1
        assert "was lost (owner-changed)" in holder.stdout.read()


def test_it_also_stops_if_its_successor_has_come_and_gone(tmp_path, monkeypatch):
    remove_flock(monkeypatch)
    with held_on_another_node(tmp_path / LOCK) as holder:
        holder.send_signal(signal.SIGSTOP)
        with sole_writer(tmp_path / LOCK, tmp_path):
            pass
        holder.send_signal(signal.SIGCONT)
        assert holder.wait(30) == 1
        assert "was lost (marker-missing)" in holder.stdout.read()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_the_cache_and_a_folder_from_another_disk_need_no_flock(tmp_path, monkeypatch, code):
    with sole_writer(tmp_path / LOCK, tmp_path):
        pass
    remove_flock(monkeypatch, code)
    monkeypatch.setattr(locks, "LEASE_S", 2 * HEARTBEAT_S)
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path))
    with sole_writer(tmp_path / LOCK, tmp_path):
        assert Cache("shards").file("a", lambda path: path.write_text("a")).read_text() == "a"
