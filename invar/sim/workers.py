"""The pool of processes that simulate and render.

Workers are spawned, because a child that is forked after a render hangs. They never import torch.
"""

import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Self, TypeVar

from invar._utils.processes import die_with_parent, signal_handler, usable_cores
from invar.errors import InvarError, require_extras
from invar.sim.render.gl import GLBackend, find_backend

MAX_ATTEMPTS = 3

T = TypeVar("T")

_pipe_to_parent: Connection | None = None  # Set only in a worker.


class _Heartbeat(NamedTuple):
    items: int


class _Result(NamedTuple):
    value: Any


class _Failure(NamedTuple):
    error: Exception
    traceback: str


class _WorkerLostError(Exception):
    """A worker died, or was silent for too long."""


@dataclass
class _QueuedJob:
    number: int
    pickled: bytes
    attempts: int = 0
    items: int = 0  # Reported by the current attempt.


def heartbeat(items: int = 0) -> None:
    """Tell the pool, from within a job, that it is alive and has finished `items` more items."""
    if _pipe_to_parent:
        _pipe_to_parent.send(_Heartbeat(items))


class WorkerPool:
    """Runs jobs, which are picklable callables, in up to `count` processes with OpenGL ready.

    This keeps OpenGL out of the caller's process, where it would crash a later import of triton.
    A job should therefore import MuJoCo only when it is called. A worker counts as lost if it
    dies, or if `timeout_s` passes with no result and no `heartbeat`.
    """

    def __init__(self, count: int | None = None, timeout_s: float = 900) -> None:
        self.count = count or usable_cores()
        self.timeout_s = timeout_s
        self._workers: dict[int, _Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()

    @cached_property
    def backend(self) -> GLBackend:
        require_extras("sim")
        return find_backend()

    def start(self, count: int) -> None:
        """Start up to `count` workers early. Otherwise each starts with its first job."""
        for index in range(min(count, self.count)):
            self._worker(index)

    def run(
        self, jobs: Iterable[Callable[[], T]], advance: Callable[[int], None] | None = None
    ) -> list[T]:
        """Each job's result, in order. The job of a lost worker runs again on a new one.

        `advance` receives the items that heartbeats report, and a negative count for lost work.
        """
        queue = deque(_QueuedJob(number, pickle.dumps(job)) for number, job in enumerate(jobs))
        results = self._drain(dict.fromkeys(range(self.count), queue), MAX_ATTEMPTS, advance)
        return [results[number] for number in sorted(results)]

    def run_on(self, jobs: Mapping[int, Callable[[], T]]) -> dict[int, T]:
        """Run each job on the worker that its number picks, which can keep state between calls.

        That state goes with a lost worker, so these jobs are never tried again.
        """
        queues: dict[int, deque[_QueuedJob]] = {}
        for number, job in jobs.items():
            queue = queues.setdefault(number % self.count, deque())
            queue.append(_QueuedJob(number, pickle.dumps(job)))
        results = self._drain(queues, max_attempts=1)
        return {number: results[number] for number in jobs}

    def _drain(
        self,
        queues: Mapping[int, deque[_QueuedJob]],
        max_attempts: int,
        advance: Callable[[int], None] | None = None,
    ) -> dict[int, Any]:
        """Feed each worker from its queue, which others may share, until all are empty."""
        results = {}
        running: dict[int, _QueuedJob] = {}
        try:
            while running or any(queues.values()):
                for index, queue in queues.items():
                    if queue and index not in running:
                        worker = self._worker(index)
                        running[index] = queue.popleft()
                        worker.submit(running[index].pickled)
                wait([self._workers[index].pipe for index in running], timeout=1)
                for index, job in list(running.items()):
                    try:
                        message = self._workers[index].receive(self.timeout_s)
                    except _WorkerLostError as loss:
                        del running[index]
                        self._workers.pop(index).stop()
                        job.attempts += 1
                        if job.attempts == max_attempts:
                            raise _give_up(loss, max_attempts) from None
                        queues[index].appendleft(job)
                        message = _Heartbeat(-job.items)
                    match message:
                        case _Heartbeat(items) if items and advance:
                            job.items += items
                            advance(items)
                        case _Result(value):
                            results[running.pop(index).number] = value
                        case _Failure(error, remote_traceback):
                            del running[index]
                            raise error from RuntimeError(f"In a worker:\n{remote_traceback}")
        finally:
            # A job that is left running would send its result to the next call.
            for index in running:
                self._workers.pop(index).stop()
        return results

    def _worker(self, index: int) -> "_Worker":
        if index not in self._workers:
            self._workers[index] = _Worker(self.backend, gpu=index % max(1, self.backend.gpus))
        return self._workers[index]


def _give_up(loss: _WorkerLostError, attempts: int) -> InvarError:
    repeats = f", {attempts} times on the same job" if attempts > 1 else ""
    return InvarError(
        f"A simulation worker {loss}{repeats}. Run the same command again to resume, with fewer "
        "--workers if memory is short. `invar doctor` checks the renderer."
    )


class _Worker:
    """The parent's handle on one process."""

    def __init__(self, backend: GLBackend, gpu: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=_serve, args=(child_pipe, backend, gpu), daemon=True)
        # Ctrl-C is the parent's to handle. A child inherits this, even while it starts up.
        with signal_handler(signal.SIGINT, signal.SIG_IGN):
            self._process.start()
        child_pipe.close()
        self._sender: threading.Thread | None = None
        self._last_heard = 0.0

    def submit(self, job: bytes) -> None:
        def send() -> None:
            with suppress(OSError):  # If the worker has died, `receive` says so.
                self.pipe.send_bytes(job)

        # A large job blocks until it is read, which must not hold up the watchdog.
        self._sender = threading.Thread(target=send, daemon=True)
        self._sender.start()
        self._last_heard = time.monotonic()

    def receive(self, timeout_s: float) -> _Heartbeat | _Result | _Failure | None:
        """The next message, if one is waiting."""
        try:
            if self.pipe.poll():
                self._last_heard = time.monotonic()
                return self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise _WorkerLostError(f"died with exit code {self._process.exitcode}") from None
        if time.monotonic() - self._last_heard > timeout_s:
            raise _WorkerLostError(f"was silent for {timeout_s:.0f} s")
        return None

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        if self._sender and self._sender.is_alive():
            self._sender.join()
        self.pipe.close()


def _serve(pipe: Connection, backend: GLBackend, gpu: int) -> None:
    global _pipe_to_parent
    _pipe_to_parent = pipe
    die_with_parent()
    backend.activate(gpu)
    os.environ.setdefault("LP_NUM_THREADS", "0")  # A worker has one core, so Mesa needs no threads.
    import mujoco

    mujoco.set_mju_user_warning(lambda _: None)  # Otherwise it leaves a log in the user's folder.
    with suppress(EOFError, ConnectionError):  # The parent has gone.
        while True:
            pipe.send_bytes(_run_job(pipe.recv_bytes()))


def _run_job(job: bytes) -> bytes:
    try:
        return pickle.dumps(_Result(pickle.loads(job)()))
    except Exception as error:
        remote_traceback = traceback.format_exc()
        try:
            portable = pickle.loads(pickle.dumps(error))
        except Exception:  # Not every library's errors survive pickling.
            portable = RuntimeError(repr(error))
        return pickle.dumps(_Failure(portable, remote_traceback))
