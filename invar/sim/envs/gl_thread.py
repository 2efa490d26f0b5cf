"""A thread for rendering beside a program that has OpenGL contexts of its own.

A context is current in one thread. robosuite, dm_control and Gymnasium assume that theirs still is,
and would otherwise draw into ours, and free our buffers.
"""

import functools
import gc
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Callable[[], Any], SimpleQueue]

_deferred: list[Callable[[], None]] = []
_one_caller = threading.Lock()


def call(function: Callable[[], T]) -> T:
    """Run a function on the thread, and wait for its result."""
    reply: SimpleQueue = SimpleQueue()
    with _one_caller:
        # A simulator's old context, if that thread collected it, would free the buffers of ours.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            _jobs(os.getpid()).put((function, reply))
            result, error = reply.get()
        finally:
            if was_collecting:
                gc.enable()
    if error:
        raise error
    return result


def defer(function: Callable[[], None]) -> None:
    """Run a function before the next call. This is safe in a finalizer."""
    _deferred.append(function)


@functools.cache
def _jobs(process: int) -> SimpleQueue[_Job]:
    """Start the thread. Each process has its own, since a fork copies no threads."""
    jobs: SimpleQueue[_Job] = SimpleQueue()
    threading.Thread(target=_serve, args=(jobs,), name="invar-gl", daemon=True).start()
    return jobs


def _serve(jobs: SimpleQueue[_Job]) -> None:
    # An executor would allocate after it replies, and so could start a garbage collection.
    while True:
        function, reply = jobs.get()
        outcomes = [_run(function)]
        del function  # This thread must never hold an environment's last reference.
        reply.put(outcomes.pop())


def _run(function: Callable[[], T]) -> tuple[T | None, BaseException | None]:
    try:
        while _deferred:
            _deferred.pop()()
        return function(), None
    except BaseException as error:
        return None, error
