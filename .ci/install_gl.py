"""For the Makefile: install headless OpenGL if it is missing, or print the line that does."""

import os
import subprocess
import sys

from invar.errors import InvarError
from invar.sim.render.gl import find_backend, install_line


def ensure_opengl() -> None:
    try:
        find_backend()
    except InvarError:
        line = install_line()
        if not line or os.environ.get("MUJOCO_GL"):
            raise
        print(f"Installing headless OpenGL: {line}", flush=True)
        as_root = "" if os.geteuid() == 0 else "sudo -n "  # -n never asks for a password.
        subprocess.run(f"{as_root}sh -c '{line}'", shell=True, stdin=subprocess.DEVNULL)
        find_backend()


if __name__ == "__main__":
    try:
        ensure_opengl()
    except InvarError as error:
        sys.exit(f"invar: {error}")
