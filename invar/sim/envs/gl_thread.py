"""A thread for rendering beside a program that has OpenGL contexts of its own.

A context is current in one thread. robosuite, dm_control and Gymnasium assume that theirs still is,
and would otherwise draw into ours, and free our buffers.
"""

import functools
import gc
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_deferred: list[Callable[[], None]] = []


def call(function: Callable[[], T]) -> T:
    """Run a function on the thread, and wait for its result."""
    return _executor(os.getpid()).submit(_run, function).result()


def defer(function: Callable[[], None]) -> None:
    """Run a function before the next call. This is safe in a finalizer."""
    _deferred.append(function)


@functools.cache
def _executor(process: int) -> ThreadPoolExecutor:
    """Each process has its own, since a fork copies no threads."""
    return ThreadPoolExecutor(1, thread_name_prefix="invar-gl")


def _run(function: Callable[[], T]) -> T:
    # A simulator's old context, if it were collected here, would free the buffers of ours.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        while _deferred:
            _deferred.pop()()
        return function()
    finally:
        if was_collecting:
            gc.enable()
