"""The text of `--help`. The tables in docs/fields.md are made of the same rows."""

import dataclasses
import inspect
import shutil
import textwrap
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING
from typing import Any, Literal, NamedTuple

from invar.cli.base import Command, CommandGroup, RecipeCommand, Section
from invar.cli.schema import Flag, flags_of, option_flags
from invar.errors import InvarError, require_extras

MAX_WIDTH = 110
MIN_WIDTH = 60
FLAG_COLUMN = 32
RECIPE_SYNTAX = (
    "Give a list as a,b or '[a, b]', or repeat its flag; '[]' is the empty list. 'null' unsets a "
    "field or turns a group off. Setting any field of a group turns the group on."
)
_METAVARS: dict[Any, str] = {int: "N", float: "X", str: "TEXT", bool: "true|false"}


class FlagRow(NamedTuple):
    """One flag, as the help shows it."""

    name: str
    metavar: str
    default: str
    """As it would be typed, or "required", "unset", "on" or "off". Empty if it goes unsaid."""
    meaning: str


class FlagBlock(NamedTuple):
    """Rows under one heading."""

    title: str
    rows: list[FlagRow]
    note: str = ""


_DEBUG = FlagRow("--debug", "", "", "Show the traceback of any error.")
_HELP = FlagRow("-h, --help", "", "", "Show this help.")
_VERSION = FlagRow("--version", "", "", "Show the version.")


def group_help(program: str, group: CommandGroup) -> str:
    rows = [FlagRow(name, "", "", _summary(command)) for name, command in group.commands().items()]
    blocks = [FlagBlock("Commands", rows), FlagBlock("General", [_DEBUG, _VERSION, _HELP])]
    footer = f"Run `{program} COMMAND --help` for the flags of a command."
    return _page(f"{program} COMMAND ...", group.summary, blocks, footer, column=18)


def command_help(program: str, cls: type[Command], words: Sequence[str]) -> str:
    """`words` may hold `--config`, whose values are then shown as the defaults."""
    first, *blocks = _option_blocks(cls)
    required = [f"{row.name} {row.metavar}" for row in first.rows if row.default == "required"]
    usage = " ".join([program, *map(str.strip, required), "[options]"])
    footer = ""
    if issubclass(cls, RecipeCommand):
        try:
            require_extras(*cls.EXTRAS)
        except InvarError as error:
            footer = f"Each field of the recipe is a flag too, but they cannot be listed. {error}"
        else:
            recipe = _given_recipe(words) or cls.default_recipe()
            common, others = _command_recipe_blocks(cls, recipe)
            first = FlagBlock("Common options", first.rows + common)
            blocks += others
            footer = f"The defaults are those of the recipe '{recipe}'. {RECIPE_SYNTAX}"
    blocks = [first, *blocks, FlagBlock("General", [_DEBUG, _HELP])]
    return _page(usage, inspect.getdoc(cls) or "", blocks, footer, FLAG_COLUMN)


def section_blocks(section: Section, values: Mapping[str, Any]) -> list[FlagBlock]:
    """The section's fields, a block for each group, with the recipe's `values` as defaults."""
    flags = flags_of(section.config_class, section.prefix)
    shown = [flag for flag in flags if flag.path not in section.hidden]
    return _recipe_blocks(FlagBlock(section.name, []), shown, values)


def _summary(command: type[Command] | CommandGroup) -> str:
    if isinstance(command, CommandGroup):
        return command.summary
    return (inspect.getdoc(command) or "").partition("\n")[0]


def _given_recipe(words: Sequence[str]) -> str | None:
    recipe = None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, _, attached = word.partition("=")
        if name == "--config":
            recipe = attached or following
    return recipe


def _option_blocks(cls: type[Command]) -> list[FlagBlock]:
    """The required flags and the command's own, and then a block for each group of options."""
    required: list[FlagRow] = []
    blocks = [FlagBlock("Options", [])]
    for flag in flags_of(cls):
        if not flag.is_group:
            (required if flag.is_required else blocks[0].rows).append(_option_row(flag))
            continue
        blocks.append(FlagBlock(flag.meaning.removesuffix("."), []))
        for member in option_flags(flag.kind):
            row = _option_row(member)
            if member.is_required and not flag.is_optional:
                required.append(row)
            else:
                blocks[-1].rows.append(row._replace(default="") if member.is_required else row)
    blocks[0].rows[:0] = required
    return blocks


def _option_row(flag: Flag) -> FlagRow:
    is_unsaid = flag.default is None or flag.default is False or flag.default in ((), "")
    metavar = "" if flag.kind is bool or flag.arg.positional else _metavar(flag)
    return FlagRow(flag.name, metavar, "" if is_unsaid else _as_typed(flag.default), flag.meaning)


def _command_recipe_blocks(
    cls: type[RecipeCommand], recipe: str
) -> tuple[list[FlagRow], list[FlagBlock]]:
    """The rows of the command's common fields, and blocks of all its other fields."""
    from invar import config

    blocks = [
        block
        for section in cls.sections()
        for block in section_blocks(section, config.read(section.name, recipe))
    ]
    rows = {row.name: row for block in blocks for row in block.rows}
    common = [rows[name] for name in cls.COMMON]
    for block in blocks:
        block.rows[:] = [row for row in block.rows if row.name not in cls.COMMON]
    return common, blocks


def _recipe_blocks(
    block: FlagBlock, flags: list[Flag], values: Mapping[str, Any]
) -> list[FlagBlock]:
    """Add these fields to `block`. Returns it, and then the blocks of the groups among them."""
    blocks = [block]
    for flag in flags:
        value = values.get(flag.field, flag.default)
        if not flag.is_group:
            block.rows.extend(_field_rows(flag, value))
            continue
        title = flag.name.removeprefix("--")
        group = FlagBlock(title, [], flag.meaning)
        if flag.is_optional:
            state = "off" if value is None else "on"
            group = FlagBlock(title, [FlagRow(flag.name, "{}|null", state, flag.meaning)])
        inner = vars(value) if dataclasses.is_dataclass(value) else value
        members = flags_of(flag.kind, f"{flag.path}.")
        blocks += _recipe_blocks(group, members, inner if isinstance(inner, dict) else {})
    return blocks


def _field_rows(flag: Flag, value: Any) -> Iterator[FlagRow]:
    """The field's row. For a list of groups, a row follows for each key of an entry."""
    from invar.config import parse_value

    if isinstance(value, str):
        value = parse_value(flag.annotation, value, flag.name)
    yield FlagRow(flag.name, _metavar(flag), _as_typed(value), flag.meaning)
    for key in flags_of(flag.kind) if flag.has_fields else ():
        yield FlagRow(f"{flag.field}[].{key.field}", "", _as_typed(key.default), key.meaning)


def _metavar(flag: Flag) -> str:
    if flag.arg.many:
        return f"[{flag.arg.metavar} ...]" if flag.is_optional else f"{flag.arg.metavar} ..."
    origin = typing.get_origin(flag.kind)
    if flag.arg.metavar:
        return flag.arg.metavar
    if origin is Literal:
        return "|".join(map(str, typing.get_args(flag.kind)))
    if flag.is_list:
        return "'[{...}, ...]'" if flag.has_fields else "A,B,..."
    return {dict: "'{...}'", tuple: "'[A, B]'"}.get(origin) or _METAVARS.get(flag.kind, "VALUE")


def _as_typed(value: Any, inside: bool = False) -> str:
    """The value as it would be typed after its flag, or `inside` a list or a mapping."""
    if value is MISSING:
        return "required"
    if value is None:
        return "null" if inside else "unset"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(_as_typed(item, True) for item in value)}]"
    if isinstance(value, dict) or dataclasses.is_dataclass(value):
        items = (value if isinstance(value, dict) else vars(value)).items()
        return "{" + ", ".join(f"{key}: {_as_typed(item, True)}" for key, item in items) + "}"
    return str(value)


def _with_default(row: FlagRow) -> str:
    """The row's meaning and its default. A no-break space keeps a short default on one line."""
    if row.default == "required":
        return f"{row.meaning} (required)"
    states_default = "by default" in row.meaning.lower()
    if not row.default or (states_default and row.default in ("unset", "[]")):
        return row.meaning
    return f"{row.meaning} ({'this recipe' if states_default else 'default'}:\xa0{row.default})"


def _page(usage: str, description: str, blocks: list[FlagBlock], footer: str, column: int) -> str:
    width = max(MIN_WIDTH, min(shutil.get_terminal_size((100, 24)).columns, MAX_WIDTH))

    def wrap(text: str, first: str = "", indent: int = 0) -> str:
        return textwrap.fill(
            text,
            width,
            initial_indent=first.ljust(indent),
            subsequent_indent=" " * indent,
            break_on_hyphens=False,
            break_long_words=False,
        )

    parts = [wrap(usage, "Usage:", 7), *map(wrap, description.split("\n\n"))]
    for block in blocks:
        lines = [wrap(block.note, indent=2)] if block.note else []
        for row in block.rows:
            # The keys of a list's entries are indented under its flag.
            label = f"{'    ' if '[]' in row.name else '  '}{row.name} {row.metavar}".rstrip()
            if len(label) > column - 2:
                lines.append(label)
                label = ""
            lines.append(wrap(_with_default(row), label, column).replace("\xa0", " "))
        if lines:
            parts.append("\n".join([f"{block.title}:", *lines]))
    return "\n\n".join([*parts, wrap(footer)]).rstrip()
