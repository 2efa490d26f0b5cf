"""The worker pool, with jobs that fail in each way that it must survive."""

import os
import signal
import time
from functools import partial

import pytest

from invar import InvarError
from invar.sim.workers import WorkerPool, heartbeat


@pytest.fixture(scope="module")
def pool():
    with WorkerPool(2) as pool:
        pool.start(2)
        yield pool


def fail(error_type, *args):
    raise error_type(*args)


class UnpicklableError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def die_once(marker):
    heartbeat(2)
    if not marker.exists():
        marker.touch()
        os._exit(3)
    return "finished"


def work_slowly():
    for _ in range(15):
        time.sleep(0.1)
        heartbeat()
    return os.getpid()


def test_results_keep_their_order_and_a_number_keeps_its_worker(pool):
    assert pool.run(partial(pow, 2, n) for n in range(5)) == [1, 2, 4, 8, 16]
    pids = pool.run_on(dict.fromkeys([3, 0, 1, 2], os.getpid))
    assert list(pids) == [3, 0, 1, 2]
    assert pids[0] == pids[2] != pids[1] == pids[3]
    assert pool.run_on({1: os.getpid}) == {1: pids[1]}


def test_a_jobs_error_reaches_the_caller_with_its_traceback(pool):
    with pytest.raises(InvarError, match=r"^Bad input\.$") as raised:
        pool.run([partial(fail, InvarError, "Bad input.")])
    assert "in fail" in str(raised.value.__cause__)
    with pytest.raises(RuntimeError, match="two parts"):
        pool.run([partial(fail, UnpicklableError, "two", "parts")])


def test_a_failed_call_leaves_no_result_for_the_next(pool):
    with pytest.raises(ZeroDivisionError):
        pool.run([partial(divmod, 1, 0), partial(time.sleep, 60)])
    assert pool.run([partial(abs, -1), partial(abs, -2)]) == [1, 2]


def test_a_dead_workers_job_runs_again_and_its_progress_is_taken_back(pool, tmp_path):
    progress = []
    assert pool.run([partial(die_once, tmp_path / "died")], progress.append) == ["finished"]
    assert progress == [2, -2, 2]


def test_a_job_that_always_kills_its_worker_is_given_up(pool):
    with pytest.raises(InvarError, match="exit code 3, 3 times"):
        pool.run([partial(os._exit, 3)])


@pytest.mark.slow
def test_heartbeats_hold_off_the_watchdog_and_a_pinned_job_is_not_retried(pool, monkeypatch):
    pid = pool.run_on({1: os.getpid})[1]
    monkeypatch.setattr(pool, "timeout_s", 0.9)
    assert pool.run_on({1: work_slowly}) == {1: pid}
    os.kill(pid, signal.SIGSTOP)
    with pytest.raises(InvarError, match=r"was silent for 1 s\."):
        pool.run_on({1: partial(len, bytes(10**7))})  # This is too large for the pipe's buffer.
