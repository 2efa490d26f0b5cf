"""`invar doctor`: what works on this machine, and the fix for what does not."""

import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from invar._utils.gpus import count_gpus, sign_of_gpus
from invar.errors import InvarError, require_extras
from invar.sim.render.gl import find_backend
from invar.version import __version__

QUICKSTART_BACKBONE = "facebook/dinov2-small"
QUICKSTART_DISK_GB = 1.5
PACKAGES = ("torch", "torchvision", "timm", "mujoco", "accelerate")
USUAL_EXTRAS = ("sim", "train", "eval")
TIMEOUT_S = 180


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check. `detail` says what was found, or how to fix the failure."""

    name: str
    passed: bool
    detail: str


def run_checks() -> Iterator[CheckResult]:
    """Run each check, and yield its result as soon as it is known."""
    checks: dict[str, Callable[[], str]] = {
        "Versions": _versions,
        "Extras": _extras,
        "PyTorch": _torch,
        "GPU": _gpu,
        "OpenGL": _opengl,
        "Weights": _weights,
        "Disk": _disk,
    }
    for name, check in checks.items():
        try:
            yield CheckResult(name, True, check())
        except InvarError as error:
            yield CheckResult(name, False, str(error))


def _versions() -> str:
    installed = {package.name: package.version for package in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in PACKAGES if name in installed]
    return ", ".join([f"invar {__version__}", f"Python {platform.python_version()}", *versions])


def _extras() -> str:
    require_extras(*USUAL_EXTRAS)
    return ", ".join(USUAL_EXTRAS)


def _torch() -> str:
    fix = "Install torch and torchvision together, so that their versions match."
    return _run_python(
        "import timm, torch; print('imports, with', torch.get_num_threads(), 'threads')", fix
    )


def _gpu() -> str:
    code = (
        "import torch; "
        "print(', '.join(torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())))"
    )
    names = _run_python(code, "Reinstall torch.")
    if names:
        return names
    if sign := sign_of_gpus():
        raise InvarError(
            f"There is a GPU that torch cannot use ({sign}). Install a build of torch for a CUDA "
            "version that your driver supports."
        )
    return "none, so training runs on the CPU"


def _opengl() -> str:
    require_extras("sim")
    backend = find_backend()
    renderer = f"{backend.name}, {backend.renderer}"
    if backend.is_software and count_gpus():
        return (
            f"{renderer}. This is software, although there is a GPU. For speed, install the "
            "driver's EGL library (in a container, set NVIDIA_DRIVER_CAPABILITIES=all)."
        )
    return f"{renderer} (software)" if backend.is_software else renderer


def _weights() -> str:
    _run_python(f"import invar; invar.load('{QUICKSTART_BACKBONE}')", fix="")
    return f"{QUICKSTART_BACKBONE} loads"


def _disk() -> str:
    free = shutil.disk_usage(Path.cwd()).free / 1e9
    if free < QUICKSTART_DISK_GB:
        raise InvarError(
            f"{free:.1f} GB are free here, and the quickstart needs {QUICKSTART_DISK_GB}. "
            "Free some, or give --out a folder on another disk."
        )
    return f"{free:.0f} GB free here"


def _run_python(code: str, fix: str) -> str:
    """Return what `code` prints. It runs in a child process, which a broken install may crash."""
    try:
        child = subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, timeout=TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise InvarError(f"No answer in {TIMEOUT_S} s. Check the network and the disk.") from None
    if child.returncode:
        lines = child.stderr.strip().splitlines() or [f"It crashed with code {child.returncode}"]
        reason = lines[-1].removeprefix("invar.errors.InvarError: ").rstrip(".")
        raise InvarError(f"{reason}. {fix}".strip())
    return child.stdout.strip()
