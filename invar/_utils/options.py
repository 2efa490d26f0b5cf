"""How a dataclass field is typed on a command line: its flag's name, and parsers for its value."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

# These list fields take one item from each flag, as in `--camera front --camera wrist`.
_SINGULAR = {"cameras": "camera", "tools": "tool", "twins": "twin"}


class Arg(NamedTuple):
    """Metadata for an `Annotated` field, where its type alone does not say how it is typed."""

    metavar: str
    """What stands for the value in the help."""
    parse: Callable[[str], Any] | None = None
    """Converts one word, or raises ValueError. By default the field's type decides."""
    positional: bool = False
    many: bool = False
    """The flag takes every word up to the next flag, and commas do not separate items."""
    flag: str = ""
    """The flag, if it is not named after the field."""


def flag_name(field: str) -> str:
    """The flag of a field, such as --optim.head-lr for "optim.head_lr"."""
    parts = (_SINGULAR.get(part, part) for part in field.split("."))
    return "--" + ".".join(parts).replace("_", "-")


def text(word: str) -> str:
    if not word:
        raise ValueError("it is empty")
    return word


def path(word: str) -> Path:
    try:
        return Path(text(word)).expanduser()
    except RuntimeError:  # As in a shell, ~name is an ordinary name if there is no such user.
        return Path(word)


def whole(low: int, high: float = math.inf) -> Callable[[str], int]:
    """A parser of whole numbers from `low` to `high`."""
    limits = f"from {low} to {high}" if high < math.inf else f"of {low} or more"

    def parse(word: str) -> int:
        if not word.isdecimal() or not low <= int(word) <= high:
            raise ValueError(f"it should be a whole number {limits}")
        return int(word)

    return parse


def number(is_valid: Callable[[float], bool], limits: str) -> Callable[[str], float]:
    """A parser of the finite numbers that are valid, which `limits` describes."""

    def parse(word: str) -> float:
        try:
            value = float(word)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and is_valid(value)):
            raise ValueError(f"it should be a number {limits}")
        return value

    return parse


def frame_size(word: str) -> tuple[int, int]:
    """Parse HxW, or the side of a square."""
    sides = word.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise ValueError("it should be a height and a width, such as 480x640")
    parse_side = whole(16, 2048)
    return parse_side(sides[0]), parse_side(sides[-1])


FILE = Arg("FILE")
DIR = Arg("DIR")
OptionalFile = Annotated[Path | None, FILE]
OptionalDir = Annotated[Path | None, DIR]
