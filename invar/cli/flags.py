"""What commands and their flags are made of."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

ANY_FIELD = "Any other field of the recipe is a flag too, such as {}."


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def command(
    group: Any, name: str, summary: str, epilog: str | None = None, module: str = "commands"
) -> argparse.ArgumentParser:
    """It is run by the function of its name in `module`."""
    description = summary[0].upper() + summary[1:]
    parser = group.add_parser(name, help=summary, description=description, epilog=epilog)
    parser.set_defaults(module=module, run=name.replace("-", "_"), parser=parser)
    return parser


def recipe(
    parser: argparse.ArgumentParser,
    out: str,
    usual: str | None = None,
    /,
    **fields: tuple[str, str],
) -> None:
    """--config, which `usual` makes optional, --out, and the fields that --help names."""
    about = f"a recipe or a YAML file; {'default:' if usual else 'such as'} {usual or 'quickstart'}"
    parser.add_argument("--config", required=not usual, default=usual, help=about)
    parser.add_argument(
        "--out", required=True, type=path, metavar=out, help="new, or one to resume"
    )
    for name, (metavar, meaning) in fields.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=meaning)
    parser.set_defaults(fields=tuple(fields))


def tools(parser: argparse.ArgumentParser) -> None:
    """--tool, for the commands that measure transfer on a twin."""
    parser.add_argument(
        "--tool",
        action="append",
        default=[],
        metavar="FRAME",
        help="a site or body to locate in the twin; default: each arm's end, or else every object",
    )


def text(word: str) -> str:
    if not word:
        raise argparse.ArgumentTypeError("the path is empty")
    return word


def path(word: str) -> Path:
    return Path(text(word)).expanduser()


def count(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"'{word}' is not a whole number above 0")
    return int(word)


def between(low: int, high: int) -> Callable[[str], int]:
    def whole(word: str) -> int:
        if not word.isdecimal() or not low <= int(word) <= high:
            raise argparse.ArgumentTypeError(f"'{word}' is not a whole number from {low} to {high}")
        return int(word)

    return whole


def frame_size(word: str) -> tuple[int, int]:
    """HxW, or one side of a square."""
    if len(sides := word.lower().split("x")) > 2 or not all(side.isdecimal() for side in sides):
        raise argparse.ArgumentTypeError(f"'{word}' is not a height and a width, such as 480x640")
    height, width = map(between(16, 2048), (sides[0], sides[-1]))
    return height, width


def positive(word: str) -> float:
    try:
        if 0 < (value := float(word)) < float("inf"):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{word}' is not a number above 0")


def share(word: str) -> float:
    if (value := positive(word)) > 1:
        raise argparse.ArgumentTypeError(f"'{word}' is more than 1")
    return value


def names(word: str) -> list[str]:
    return [name.strip() for name in word.strip("[]").split(",")]
