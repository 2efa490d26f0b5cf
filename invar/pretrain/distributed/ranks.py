"""Lets ranks agree, through the CPU, so that no GPU has to wait for it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from invar._utils.progress import track
from invar.errors import InvarError, first_line

T = TypeVar("T")
PATIENCE = timedelta(hours=3)  # for the main rank to validate, or for others to scan shards
THREADS = 4


class Ranks:
    def __init__(self) -> None:
        started = distributed.is_available() and distributed.is_initialized()
        self.count = distributed.get_world_size() if started else 1
        self.index = distributed.get_rank() if started else 0
        self.is_main = self.index == 0
        self._group: Any = None
        if self.count > 1:
            try:
                self._group = distributed.new_group(backend="gloo", timeout=PATIENCE)
            except RuntimeError as error:
                raise InvarError(
                    f"The ranks cannot reach each other over Gloo ({first_line(error)}). Set "
                    "GLOO_SOCKET_IFNAME to the network interface that joins the machines."
                ) from None

    def gather(self, items: list[T]) -> list[T]:
        """Every rank's items, in the order of the ranks. It is quick when none has any."""
        if self.count == 1:
            return items
        anyone = torch.tensor(len(items))
        distributed.all_reduce(anyone, group=self._group)
        lists: list[list[T]] = [[] for _ in range(self.count)]
        if anyone:
            distributed.all_gather_object(lists, items, group=self._group)
        return [item for each in lists for item in each]

    def together(self, action: Callable[[], list[T]]) -> list[T]:
        """Gather what `action` gives on each rank. If it fails on any, it fails on all."""
        outcome: list[Any]
        try:
            outcome = action()
        except (InvarError, OSError) as error:
            outcome = [error]
        outcome = self.gather(outcome)
        for item in outcome:
            if isinstance(item, InvarError | OSError):
                raise item
        return outcome

    def on_main(self, action: Callable[[], T]) -> T:
        """Run `action` on the main rank. Every rank gets its result, or its error."""
        return self.together(lambda: [action()] if self.is_main else [])[0]

    def share_out(self, jobs: list[Callable[[], T]], label: str) -> list[T]:
        """Each job runs on one rank, and every rank gets all the results."""
        first, end = (len(jobs) * rank // self.count for rank in (self.index, self.index + 1))

        def work() -> list[T]:
            results, pool = [], ThreadPoolExecutor(THREADS)
            try:
                with track(label, end - first, show=self.is_main and end > first) as advance:
                    for result in pool.map(lambda job: job(), jobs[first:end]):
                        results.append(result)
                        advance()
            finally:
                pool.shutdown(cancel_futures=True)
            return results

        return self.together(work)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """In place, and on the tensor's own device."""
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def copy_from_main(self, module: torch.nn.Module) -> None:
        for tensor in module.state_dict().values() if self.count > 1 else ():
            distributed.broadcast(tensor, 0)
