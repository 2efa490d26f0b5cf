"""The NVIDIA GPUs that this process was given, found without torch."""

import os
import shutil
import subprocess
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"
NO_DEVICE = ("", "-1", "NoDevFiles")  # Older versions of Slurm write the last one.
DEVICE_FILES = Path("/dev")


def count_gpus() -> int:
    """The NVIDIA GPUs that this process may use."""
    if (visible := os.environ.get(VISIBLE)) is not None:
        return sum(name.strip() not in NO_DEVICE for name in visible.split(","))
    tool = shutil.which("nvidia-smi")
    if not tool:
        return 0
    listing = subprocess.run([tool, "-L"], capture_output=True, text=True).stdout
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def sign_of_gpus() -> str | None:
    """What shows that this process was given a GPU, even if its driver does not work.

    An empty CUDA_VISIBLE_DEVICES overrides every other sign, since it is how a user hides GPUs.
    """
    if VISIBLE in os.environ:
        return f"{VISIBLE} is {os.environ[VISIBLE]}" if count_gpus() else None
    for name in ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS"):  # These list indices, such as 0,1.
        if os.environ.get(name):
            return f"{name} is {os.environ[name]}"
    for name in ("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE", "SLURM_GPUS"):  # such as h100:8
        if os.environ.get(name, "").rpartition(":")[2] not in ("", "0"):
            return f"{name} is {os.environ[name]}"
    if count := count_gpus():
        return f"nvidia-smi lists {count}"
    # nvidia-smi itself fails when the driver and its libraries differ in version.
    files = sorted(DEVICE_FILES.glob("nvidia[0-9]*"))
    return next((f"{file} exists" for file in files if os.access(file, os.R_OK)), None)
