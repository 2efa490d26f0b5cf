"""Processes that simulate and render. They are spawned, and never import torch."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Self, TypeVar

from invar._utils.processes import die_with_parent, usable_cores
from invar.errors import InvarError, require_extras
from invar.sim.render.gl import GLBackend, find_backend

PATIENCE_S = 900

T = TypeVar("T")


class WorkerPool:
    """Keeps OpenGL out of the caller's process, where it would crash a later import of triton."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or usable_cores()
        self._started: dict[int, ProcessPoolExecutor] = {}
        self._backend: GLBackend | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for executor in self._started.values():
            for process in list(executor._processes.values()):
                process.kill()
            executor.shutdown(cancel_futures=True)
        self._started.clear()

    def run(self, jobs: Iterable[Callable[[], T]]) -> list[T]:
        """Each job's result, in order. Jobs are pickled, and should import MuJoCo when called."""
        return list(self.run_on(dict(enumerate(jobs))).values())

    def run_on(self, jobs: Mapping[int, Callable[[], T]]) -> dict[int, T]:
        """Jobs with one number always go to one worker, which can keep an episode between them."""
        try:
            futures = {
                number: self._worker(number % self.count).submit(job)
                for number, job in jobs.items()
            }
            return {number: future.result(PATIENCE_S) for number, future in futures.items()}
        except (BrokenExecutor, TimeoutError):
            raise InvarError(
                "A simulation worker died or fell silent. Run the same command again to resume, "
                "with fewer --workers if memory is short. `invar doctor` checks the renderer."
            ) from None

    def _worker(self, number: int) -> ProcessPoolExecutor:
        if number not in self._started:
            require_extras("sim")
            backend = self._backend = self._backend or find_backend()
            context, gpu = multiprocessing.get_context("spawn"), number % max(1, backend.gpus)
            executor = ProcessPoolExecutor(1, context, _start, (backend, gpu))
            # Ctrl-C is the parent's to handle. A child inherits this, even while it starts up.
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                self._started[number] = executor
                executor.submit(os.getpid)  # the first call starts the process
            finally:
                signal.signal(signal.SIGINT, handler)
        return self._started[number]


def _start(backend: GLBackend, gpu: int) -> None:
    die_with_parent()
    backend.activate(gpu)
    os.environ.setdefault("LP_NUM_THREADS", "0")  # a worker has one core, so Mesa needs no threads
    import mujoco

    mujoco.set_mju_user_warning(lambda _: None)  # or it leaves a log in the user's folder
