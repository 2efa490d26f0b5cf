"""Communication between ranks. Objects travel through the CPU, so that no GPU waits for them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from invar._utils.progress import track
from invar.errors import InvarError, first_line

T = TypeVar("T")
TIMEOUT = timedelta(hours=3)  # for the main rank to validate, or for others to scan shards
THREADS = 4


class Ranks:
    """The processes of a run. Every method is collective, so every rank must call it."""

    def __init__(self) -> None:
        started = distributed.is_available() and distributed.is_initialized()
        self.count = distributed.get_world_size() if started else 1
        self.index = distributed.get_rank() if started else 0
        self.is_main = self.index == 0
        self._group: Any = None
        if self.count > 1:
            try:
                self._group = distributed.new_group(backend="gloo", timeout=TIMEOUT)
            except RuntimeError as error:
                raise InvarError(
                    f"The ranks cannot reach each other over Gloo ({first_line(error)}). Set "
                    "GLOO_SOCKET_IFNAME to the network interface that joins the machines."
                ) from None

    def gather(self, items: list[T]) -> list[T]:
        """Every rank's items, in the order of the ranks. It is quick when none has any."""
        if self.count == 1:
            return items
        total = torch.tensor(len(items))
        distributed.all_reduce(total, group=self._group)
        lists: list[list[T]] = [[] for _ in range(self.count)]
        if total:
            distributed.all_gather_object(lists, items, group=self._group)
        return [item for rank_items in lists for item in rank_items]

    def on_all(self, action: Callable[[], list[T]]) -> list[T]:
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
        return self.on_all(lambda: [action()] if self.is_main else [])[0]

    def keep_on_main(self, action: Callable[[], T]) -> T | None:
        """As `on_main`, for a result that cannot be pickled. The other ranks get None."""
        results: list[T] = []
        self.on_main(lambda: results.append(action()))
        return results[0] if results else None

    def distribute(self, jobs: list[Callable[[], T]], label: str) -> list[T]:
        """Run each job on one rank. Every rank gets all of the results."""
        own = jobs[
            len(jobs) * self.index // self.count : len(jobs) * (self.index + 1) // self.count
        ]

        def work() -> list[T]:
            results = []
            pool = ThreadPoolExecutor(THREADS)
            try:
                with track(label, len(own), show=self.is_main and bool(own)) as advance:
                    for result in pool.map(lambda job: job(), own):
                        results.append(result)
                        advance()
            finally:
                pool.shutdown(cancel_futures=True)
            return results

        return self.on_all(work)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sum over the ranks, in place and on the tensor's own device."""
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def copy_from_main(self, module: torch.nn.Module) -> None:
        for tensor in module.state_dict().values() if self.count > 1 else ():
            distributed.broadcast(tensor, 0)
