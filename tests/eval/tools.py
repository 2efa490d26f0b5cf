"""Running the scripts in eval/ without the cost of a new process."""

import io
import runpy
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

from tests.helpers import ROOT


def run_script(name, *args):
    """Run eval/NAME as a main program, and return what it printed."""
    printed = io.StringIO()
    arguments = mock.patch.object(sys, "argv", [name, *map(str, args)])
    with arguments, redirect_stdout(printed), redirect_stderr(printed):
        runpy.run_path(str(ROOT / "eval" / name), run_name="__main__")
    return printed.getvalue()
