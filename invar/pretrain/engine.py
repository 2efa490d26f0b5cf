"""Devices and ranks, through accelerate."""

import ctypes
import os
import platform
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import DistributedDataParallelKwargs

from invar.errors import InvarError
from invar.pretrain.config import PretrainConfig
from invar.processes import is_first_rank, usable_cores

T = TypeVar("T")
MAX_DEFAULT_WORKERS = 12


def start(config: PretrainConfig) -> Accelerator:
    wants_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
    on_cuda = torch.cuda.is_available() and not wants_cpu
    can_bf16 = on_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    bf16 = can_bf16 if config.precision == "auto" else config.precision == "bf16"
    for engine in ("DEEPSPEED", "FSDP"):
        if os.environ.get(f"ACCELERATE_USE_{engine}", "").lower() == "true":
            raise InvarError(f"invar does not train under {engine}. Use launch/ddp.yaml.")
    AcceleratorState._reset_state()  # or a second run in this process keeps the first's precision
    accelerator = Accelerator(
        cpu=not on_cuda,  # without this, CPU ranks each believe that they are alone
        mixed_precision="bf16" if bf16 else "no",
        kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
    )
    if config.batch_size % accelerator.num_processes:
        raise InvarError(
            f"batch_size is {config.batch_size}, which {accelerator.num_processes} ranks cannot "
            f"share equally. Make it a multiple of {accelerator.num_processes}."
        )
    if not on_cuda:
        _reuse_freed_memory()
    return accelerator


def _reuse_freed_memory() -> None:
    """Or glibc gives each step's activations back, and a tenth of the next goes on page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's names for them
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 32 * 2**20)


def default_workers(accelerator: Accelerator) -> int:
    if accelerator.device.type == "cpu":
        return 0  # decoding is a hundredth of a step there
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(MAX_DEFAULT_WORKERS, usable_cores() // ranks_here - 1))


class Ranks:
    """Lets ranks agree, through the CPU, so that no GPU has to wait for it."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.count, self.is_main = accelerator.num_processes, accelerator.is_main_process
        self._group: Any = torch.distributed.new_group(backend="gloo") if self.count > 1 else None

    def first(self, value: T | None) -> T | None:
        """Every rank gets the first value that any of them has."""
        if self.count == 1:
            return value
        anyone = torch.tensor(int(value is not None))
        torch.distributed.all_reduce(anyone, group=self._group)
        values: list[T | None] = [None] * self.count
        if anyone:
            torch.distributed.all_gather_object(values, value, group=self._group)
        return next((each for each in values if each is not None), None)

    def on_main(self, action: Callable[[], T]) -> T:
        """Run `action` on the main rank. Every rank gets its result, or its error."""
        outcome: Any = None
        if self.is_main:
            try:
                outcome = action()
            except (InvarError, OSError) as error:
                outcome = error
        outcome = self.first(outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that the step can end and be saved."""
    requested = threading.Event()

    def on_signal(number: int, _: object) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()
        if is_first_rank():  # print is not safe inside a handler
            os.write(2, b"\nSaving after this step. Press Ctrl-C again to stop without saving.\n")

    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, on_signal) for number in numbers]
    try:
        yield requested
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
