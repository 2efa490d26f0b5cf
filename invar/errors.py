"""Errors that a user can fix. Each message names the cause and the fix."""

import difflib
import importlib.util
import re
from collections.abc import Iterable

EXTRAS = {
    "sim": (
        *("mujoco", "gymnasium", "fast_simplification", "h5py", "psutil", "pyarrow"),
        *("av", "scipy", "pydantic", "yaml"),
    ),
    "tasks": ("mink", "mujoco_menagerie"),
    "train": ("accelerate", "tensorboard", "pydantic", "yaml"),
    "remote": ("aiohttp", "braceexpand", "fsspec"),
    "s3": ("s3fs",),
    "gs": ("gcsfs",),
    "pusht": ("gym_pusht", "shapely"),
    "onnx": ("onnx", "onnxscript", "onnxruntime"),
    "deepspeed": ("deepspeed", "transformers"),
    "eval": ("matplotlib", "jinja2", "av", "h5py", "pyarrow", "scipy"),
}


class InvarError(Exception):
    """Bad input or a broken set-up. The command line prints it without a traceback."""


class UsageError(InvarError):
    """A command line that cannot be parsed. The command exits with code 2."""


class Stopped(KeyboardInterrupt):
    """A signal stopped the program after its work was saved. `args[0]` is the signal's number."""


def suggest(wrong: object, choices: Iterable[str]) -> str:
    """Sentences that name the nearest valid choice, if one is near, and then list them all."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(str(wrong), choices, n=1)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}The choices are: {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    """The first line of another library's error, which is short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".:") if lines else type(error).__name__


def without_secrets(text: str) -> str:
    """The text without the password or the query of any URL, even one that became a path."""
    text = re.sub(r"\b(\w+:/+)[^\s/]*:(?!\d+/)[^\s@]*@", r"\1", text)
    return re.sub(r"(\b\w+:/[^\s?]*)\?[^\s'\"]+", r"\1", text)


def require_extras(*extras: str) -> None:
    """Raise an error with the pip command, unless these optional dependencies are installed."""
    missing = {
        module
        for extra in extras
        for module in EXTRAS[extra]
        if importlib.util.find_spec(module) is None
    }
    if missing:
        raise InvarError(
            f"This needs packages that are not installed ({', '.join(sorted(missing))}). "
            f"Run: pip install 'invar-encoder[{','.join(extras)}]'"
        )
