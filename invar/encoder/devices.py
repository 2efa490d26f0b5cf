"""Choosing between CUDA and the CPU, so that a job with a GPU never runs on the CPU unasked."""

import torch

from invar._utils.gpus import VISIBLE, sign_of_gpus
from invar.errors import InvarError, first_line

CPU_FIX = f"To run on the CPU instead, put {VISIBLE}= before the command."


def should_use_cuda() -> bool:
    """Whether this process has a GPU. One that it was given and cannot use is an error."""
    if torch.cuda.is_available():
        return True
    if sign := sign_of_gpus():
        raise InvarError(
            f"This job was given a GPU ({sign}), but torch {torch.__version__} cannot use it "
            f"({_why_unavailable()}). Install a build of torch for a CUDA version that the driver "
            f"supports. {CPU_FIX}"
        )
    return False


def check_runs_kernels(device: torch.device) -> None:
    """Refuse a GPU that torch lists, but that is busy or is of an architecture that it lacks."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        raise InvarError(
            f"torch {torch.__version__} cannot run on {device} ({first_line(error)}). Check with "
            f"nvidia-smi that the GPU is free, and install a build of torch for it. {CPU_FIX}"
        ) from None


def _why_unavailable() -> str:
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return first_line(error).split(". ")[0]
    return "it finds no device"
