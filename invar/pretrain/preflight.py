"""What a run needs from its machine, checked before any data is read."""

import importlib.util
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import torch

from invar.encoder.devices import CPU_FIX, check_runs_kernels, should_use_cuda
from invar.errors import InvarError

TRITON_CAPABILITY = (7, 0)


def check_gpus() -> bool:
    """Whether to train on CUDA. Refuses GPUs that do not work, or that the ranks would share."""
    if is_set("ACCELERATE_USE_CPU") or not should_use_cuda():
        return False
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    gpus = torch.cuda.device_count()
    if ranks > gpus:
        raise InvarError(
            f"{ranks} ranks were started on a machine with {gpus} visible GPU(s), and each rank "
            f"needs its own. Give accelerate --num_processes {gpus} for each machine. {CPU_FIX}"
        )
    check_runs_kernels(local_gpu())
    return True


def local_gpu() -> torch.device:
    # A rank whose launcher has hidden the other GPUs sees its own as the first.
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true")


def compile_problem(device: torch.device) -> str | None:
    """Why torch.compile cannot work on this device, with the fix. None if it can.

    This runs the compiler itself, since a trial of torch.compile could be answered from its cache.
    """
    if device.type != "cuda":
        return compiler_problem("C++")
    if importlib.util.find_spec("triton") is None:
        return "triton is not installed. Reinstall torch, which brings it."
    if torch.cuda.get_device_capability(device) < TRITON_CAPABILITY:
        return f"triton does not support the {torch.cuda.get_device_name(device)}."
    return compiler_problem("C")


def compiler_problem(language: str) -> str | None:
    """Build a Python extension as triton does in "C", or as Inductor does for a CPU in "C++"."""
    variable, names, suffix = {
        "C": ("CC", ["gcc", "clang"], ".c"),
        "C++": ("CXX", ["clang++" if os.uname().sysname == "Darwin" else "g++"], ".cpp"),
    }[language]
    candidates = [os.environ[variable]] if variable in os.environ else names
    compiler = next(filter(None, map(shutil.which, candidates)), None)
    fix = f"Install {names[0]} or load its module, or set {variable} to a {language} compiler."
    if not compiler:
        return f"there is no {language} compiler named {' or '.join(candidates)}. {fix}"
    include = Path(sysconfig.get_path("include", "posix_prefix"))
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, f"check{suffix}")
        source.write_text("#include <Python.h>\n")
        library = source.with_suffix(".so")
        command = [compiler, str(source), "-shared", "-fPIC", f"-I{include}", "-o", str(library)]
        build = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if build.returncode == 0:
        return None
    if not (include / "Python.h").exists():
        return f"{include} has no Python.h. Install Python's headers (python3-dev on Debian)."
    lines = build.stderr.strip().splitlines() or [f"exit code {build.returncode}"]
    reason = next((line for line in lines if "error" in line), lines[-1])
    return f"{compiler} fails ({reason.rstrip('.')}). {fix}"
