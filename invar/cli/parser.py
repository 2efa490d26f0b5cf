"""From the words of a command line to a command with typed options.

argparse would have to know every flag in advance. A recipe's flags are known only once its config
has been imported, and some are open-ended, such as `--variants.NAME.optim.lr`.
"""

import difflib
import re
import typing
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from invar._utils import options
from invar.cli.base import Command, CommandGroup, RecipeCommand
from invar.cli.schema import Flag, find_flag, flags_of, option_flags, recipe_flags
from invar.errors import InvarError, UsageError, require_extras, suggest

T = TypeVar("T")

_PARSERS: dict[type, Any] = {str: options.text, Path: options.path, int: options.whole(1)}
_ASSIGNMENT = re.compile(r"[a-z][a-z_.-]*=")


def find_command(
    root: CommandGroup, argv: Sequence[str]
) -> tuple[str, type[Command] | CommandGroup, list[str]]:
    """The command or group that the first words name: its full name, itself, and the rest."""
    program = "invar"
    found: type[Command] | CommandGroup = root
    words = list(argv)
    while isinstance(found, CommandGroup) and words and not words[0].startswith("-"):
        name = words.pop(0)
        commands = found.commands()
        if name not in commands:
            raise UsageError(f"'{program} {name}' is not a command. {suggest(name, commands)}")
        program = f"{program} {name}"
        found = commands[name]
    return program, found, words


def parse(program: str, cls: type[Command], words: Sequence[str]) -> Command:
    """The command with the options that these words give it."""
    flags = list(option_flags(cls))
    given, for_recipe = _gather(program, flags, words, issubclass(cls, RecipeCommand))
    command = _build(program, cls, given)
    if isinstance(command, RecipeCommand):
        return replace(command, overrides=_overrides(program, command, flags, for_recipe))
    return command


def _gather(
    program: str, flags: list[Flag], argv: Sequence[str], has_recipe: bool
) -> tuple[dict[str, list[str]], list[tuple[str, str | None]]]:
    """The words that each of the command's own fields is given, and the other flags with theirs."""
    given = defaultdict[str, list[str]](list)
    for_recipe: list[tuple[str, str | None]] = []
    positionals = deque(flag for flag in flags if flag.arg.positional)
    words = deque(argv)

    def value_follows() -> bool:
        return bool(words) and not words[0].startswith("--")

    while words:
        word = words.popleft()
        if not word.startswith("--"):
            if not positionals:
                raise _stray_word(program, word)
            given[positionals[0].path].append(word)
            if not positionals[0].arg.many:
                positionals.popleft()
            continue
        name, equals, attached = word.partition("=")
        flag = find_flag(name, flags)
        values = [attached] if equals else []
        if not (flag or has_recipe):
            raise _unknown_flag(program, name, flags)
        is_switch = flag is not None and flag.kind is bool
        if not values and not is_switch and value_follows():
            values.append(words.popleft())
        if flag is None:
            for_recipe.append((name, values[0] if values else None))
            continue
        while flag.arg.many and value_follows():
            if _ASSIGNMENT.match(words[0]) and not Path(words[0]).exists():
                raise _stray_word(program, words[0])
            values.append(words.popleft())
        if is_switch and values:
            raise UsageError(f"{flag.name} takes no value. Give it alone, or leave it out.")
        if not (values or is_switch or (flag.arg.many and flag.is_optional)):
            raise UsageError(f"{flag.name} needs a value after it.")
        given[flag.path] += values
    return dict(given), for_recipe


def _build(program: str, cls: type[T], given: dict[str, list[str]]) -> T:
    """Construct the dataclass. An optional group stays None unless one of its flags is given."""
    values: dict[str, Any] = {}
    for flag in flags_of(cls):
        if flag.is_group:
            if not flag.is_optional or any(item.path in given for item in option_flags(flag.kind)):
                values[flag.field] = _build(program, flag.kind, given)
        elif flag.path in given:
            values[flag.field] = _convert(flag, given[flag.path])
        if flag.is_required and values.get(flag.field, ()) == ():
            raise UsageError(f"{flag.name} is required. See `{program} --help`.")
    return cls(**values)


def _convert(flag: Flag, words: list[str]) -> Any:
    """A list gathers the items of all its flags. For any other field, the last flag wins."""
    if flag.kind is bool:
        return True
    if flag.is_list and not flag.arg.many:
        words = [item for word in words for item in _split_list(word)]
    values = tuple(_convert_word(flag, word) for word in words)
    return values if flag.is_list else values[-1]


def _split_list(word: str) -> list[str]:
    """The items of "a,b" or "[a, b]". A plain install has no YAML parser to read them with."""
    if not (word.startswith("[") and word.endswith("]")):
        return [item.strip() for item in word.split(",")]
    items = word[1:-1].strip()
    return [item.strip().strip("'\"") for item in items.split(",")] if items else []


def _convert_word(flag: Flag, word: str) -> Any:
    if typing.get_origin(flag.kind) is Literal:
        choices = typing.get_args(flag.kind)
        if word not in choices:
            raise UsageError(f"{flag.name} cannot be {word!r}. {suggest(word, choices)}")
        return word
    try:
        return (flag.arg.parse or _PARSERS[flag.kind])(word)
    except ValueError as error:
        raise UsageError(f"{flag.name} cannot be {word!r}: {error}.") from None


def _overrides(
    program: str, command: RecipeCommand, own: list[Flag], given: list[tuple[str, str | None]]
) -> dict[str, Any]:
    """The recipe's fields that these flags set. Checking them here lets an error name the flag."""
    require_extras(*command.EXTRAS)
    from invar.config import parse_value

    flags = [
        flag
        for section in command.sections()
        for flag in recipe_flags(section.config_class, section.prefix)
    ]
    containers = [flag for flag in flags if flag.is_list or typing.get_origin(flag.kind) is dict]
    overrides: dict[str, Any] = {}
    for name, word in given:
        flag = find_flag(name, flags)
        path = flag.path if flag else name.removeprefix("--").replace("-", "_")
        if not (flag or any(path.startswith(f"{item.path}.") for item in containers)):
            raise _unknown_flag(program, name, own + flags)
        if word is None:
            raise InvarError(f"{options.flag_name(path)} needs a value after it.")
        value: Any = word
        # A group or a mapping may be given in part, and is checked once the recipe completes it.
        if flag and not flag.has_fields and typing.get_origin(flag.kind) is not dict:
            parsed = parse_value(flag.annotation, word, flag.name)
            if flag.is_list and parsed is not None:
                value = [*(overrides.get(path) or ()), *parsed]
            elif parsed is None:
                value = None
        overrides[path] = value
    return overrides


def _unknown_flag(program: str, word: str, flags: list[Flag]) -> InvarError:
    names = [flag.name for flag in flags if not flag.arg.positional]
    spelled = options.flag_name(word.removeprefix("--"))
    in_groups = [name for name in names if name.endswith(f".{spelled.removeprefix('--')}")]
    nearest = in_groups[:3] or difflib.get_close_matches(spelled, names, n=1)
    hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
    return InvarError(f"{word} is not a flag of this command.{hint} See `{program} --help`.")


def _stray_word(program: str, word: str) -> InvarError:
    if _ASSIGNMENT.match(word):
        field, _, value = word.partition("=")
        return InvarError(f"'{word}' is not a flag. Write it as {options.flag_name(field)} {value}")
    return InvarError(
        f"'{word}' is not a flag, or the value of one. Put a value that has spaces in quotes, and "
        f"see `{program} --help`."
    )
