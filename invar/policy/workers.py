"""Calls to `simulation` in worker processes."""

import importlib
from collections.abc import Iterable
from functools import partial
from typing import Any

from invar.sim.workers import WorkerPool


class Workers(WorkerPool):
    """They run the functions of `simulation`, which are named so that only they import MuJoCo."""

    def one(self, function: str, *arguments: Any) -> Any:
        return self.each(function, [arguments])[0]

    def each(self, function: str, calls: Iterable[tuple[Any, ...]]) -> list[Any]:
        return list(self.at(function, dict(enumerate(calls))).values())

    def at(self, function: str, calls: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        return self.run_on({number: partial(_call, function, one) for number, one in calls.items()})


def _call(function: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(importlib.import_module("invar.policy.simulation"), function)(*arguments)
