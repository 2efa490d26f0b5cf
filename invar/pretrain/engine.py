"""Devices and ranks, through accelerate."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import DistributedDataParallelKwargs, gather_object

from invar.errors import InvarError
from invar.pretrain.config import PretrainConfig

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
    return accelerator


def default_workers(accelerator: Accelerator) -> int:
    if accelerator.device.type == "cpu":
        return 0  # decoding is a hundredth of a step there
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(MAX_DEFAULT_WORKERS, cores // ranks_here - 1))


def on_main(accelerator: Accelerator, action: Callable[[], T]) -> T:
    """Run `action` on the main rank. Every rank gets its result, or its error."""
    outcome: Any = None
    if accelerator.is_main_process:
        try:
            outcome = action()
        except (InvarError, OSError) as error:
            outcome = error
    outcome = gather_object([outcome])[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that the step can end and be saved."""
    requested = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, lambda *_: requested.set()) for number in numbers]
    try:
        yield requested
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
