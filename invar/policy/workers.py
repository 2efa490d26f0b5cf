"""Processes that simulate and render. They are spawned, and never import torch."""

import importlib
import multiprocessing
import os
import signal
from collections.abc import Iterable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, Self

from invar.errors import InvarError, require_extras
from invar.processes import die_with_parent, usable_cores
from invar.sim.gl import Backend, find_backend

PATIENCE_S = 900


class Workers:
    """They run the functions of `simulation`, which are named so that only they import MuJoCo."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or usable_cores()
        self._started: dict[int, ProcessPoolExecutor] = {}
        self._backend: Backend | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for executor in self._started.values():
            for process in list(executor._processes.values()):
                process.kill()
            executor.shutdown(cancel_futures=True)
        self._started.clear()

    def one(self, function: str, *arguments: Any) -> Any:
        return self.each(function, [arguments])[0]

    def each(self, function: str, calls: Iterable[tuple[Any, ...]]) -> list[Any]:
        return list(self.at(function, dict(enumerate(calls))).values())

    def at(self, function: str, calls: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Calls with one number always go to one worker, which can keep an episode between them."""
        try:
            futures = {
                number: self._worker(number % self.count).submit(_call, function, arguments)
                for number, arguments in calls.items()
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


def _start(backend: Backend, gpu: int) -> None:
    die_with_parent()
    backend.activate(gpu)
    os.environ.setdefault("LP_NUM_THREADS", "0")  # a worker has one core, so Mesa needs no threads
    import mujoco

    mujoco.set_mju_user_warning(lambda _: None)  # or it leaves a log in the user's folder


def _call(function: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(importlib.import_module("invar.policy.simulation"), function)(*arguments)
