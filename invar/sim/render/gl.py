"""Finding an OpenGL backend that works. Each is tried in a child, since a bad one can crash."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata

from invar._utils.gpus import count_gpus
from invar.errors import InvarError

PROBE_TIMEOUT_S = 60
_PROBE = """
import os, mujoco
context = mujoco.GLContext(16, 16)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50)
from OpenGL import GL
print(GL.glGetString(GL.GL_RENDERER).decode(), flush=True)
os._exit(0)
"""
INSTALL_LINES = {
    "apt-get": "apt-get update && apt-get install -y libegl1 libgl1 libgl1-mesa-dri libosmesa6",
    "dnf": "dnf install -y mesa-libEGL mesa-libGL mesa-dri-drivers",
    "pacman": "pacman -S --needed --noconfirm mesa libglvnd",
    "zypper": "zypper install -y Mesa-libEGL1 Mesa-libGL1 Mesa-dri",
}


@dataclass(frozen=True)
class GLBackend:
    """An OpenGL backend that is known to work on this machine."""

    name: str  # a value of MUJOCO_GL
    renderer: str  # GL_RENDERER, which shows when EGL has fallen back to software
    gpus: int = 0  # How many GPUs EGL can spread the workers over.

    @property
    def is_software(self) -> bool:
        return any(word in self.renderer.lower() for word in ("llvmpipe", "softpipe", "swrast"))

    def activate(self, gpu: int = 0) -> None:
        """Choose this backend for the rest of the process. Call it before the first render.

        The environment is left changed on purpose. MuJoCo reads these variables when it is imported
        and when the first context is made, which must wait for the first render, since a process
        that is forked after that hangs. PyOpenGL cannot change platform afterwards.

        `gpu` counts among CUDA_VISIBLE_DEVICES.
        """
        # MuJoCo uses CGL on macOS unasked, and Gymnasium and dm_control refuse that name.
        if self.name != "cgl":
            os.environ["MUJOCO_GL"] = self.name
        if self.gpus > 1:
            os.environ.setdefault("MUJOCO_EGL_DEVICE_ID", _egl_device_id(gpu))


def find_backend() -> GLBackend:
    """The user's MUJOCO_GL if it is set, or else the first that works on this platform."""
    chosen = os.environ.get("MUJOCO_GL")
    by_platform = {"linux": ["egl", "osmesa", "glfw"], "darwin": ["cgl", "glfw"]}
    failures = []
    for name in [chosen] if chosen else by_platform.get(sys.platform, ["glfw"]):
        try:
            backend = GLBackend(name, _probe(name))
        except InvarError as error:
            failures.append(f"{name}: {error}")
        else:
            on_gpu = name == "egl" and not backend.is_software
            return replace(backend, gpus=count_gpus()) if on_gpu else backend
    _check_mujoco()
    if chosen:
        fix = f"MUJOCO_GL is set to '{chosen}'. Unset it, and invar picks a backend that works."
    elif line := install_line():
        fix = f"Install Mesa with: sudo sh -c '{line}'"
    else:
        fix = "Install your GPU's driver, or Mesa with EGL."
    raise InvarError(f"No OpenGL context could be made ({'; '.join(failures)}). {fix}")


def _egl_device_id(gpu: int) -> str:
    """The MUJOCO_EGL_DEVICE_ID of the GPU at this index of CUDA_VISIBLE_DEVICES.

    MuJoCo 4 takes the index. MuJoCo 3.3 counts among all of the machine's GPUs, and robosuite
    cannot be imported unless the id is one of the visible ones.
    """
    visible = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    if metadata.version("mujoco").startswith("3.") and all(map(str.isdecimal, visible)):
        return visible[gpu]
    return str(gpu)


def install_line() -> str | None:
    """The command, for root, that installs headless OpenGL on this system."""
    return next((line for tool, line in INSTALL_LINES.items() if shutil.which(tool)), None)


@cache
def _probe(name: str) -> str:
    """The backend's GL_RENDERER. A failure raises, so that only successes are remembered."""
    try:
        child = subprocess.run(
            [sys.executable, "-c", _PROBE],
            env=os.environ | {"MUJOCO_GL": name},
            capture_output=True,
            text=True,
            timeout=PROBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise InvarError(f"no answer in {PROBE_TIMEOUT_S} s") from None
    if child.returncode == 0:
        return child.stdout.strip().splitlines()[-1]
    lines = child.stderr.strip().splitlines() or [f"exit code {child.returncode}"]
    raise InvarError(lines[-1][:100].rstrip("."))


def _check_mujoco() -> None:
    """Raise if MuJoCo fails without OpenGL too, as it does after pip upgrades 3.x to 4.x."""
    code = "import mujoco; mujoco.MjModel.from_xml_string('<mujoco/>')"
    env = os.environ | {"MUJOCO_GL": "disable"}
    child = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    if child.returncode:
        lines = child.stderr.splitlines()
        reason = next((line for line in reversed(lines) if "Error" in line), "it crashed")
        raise InvarError(
            f"MuJoCo's installation is broken ({reason[:100]}). Install the version that you use "
            "again: pip install --force-reinstall 'mujoco==VERSION'"
        )
