"""Parsing a command line without running it."""

import shlex

from invar.cli.base import CommandGroup
from invar.cli.commands import INVAR
from invar.cli.parser import find_command, parse


def parsed(line):
    """The command of a line, or of a list of words, that leaves out the leading `invar`."""
    return parse(*find_command(INVAR, shlex.split(line) if isinstance(line, str) else line))


def commands(group=INVAR):
    """Every command's class, by the words that name it."""
    found = {}
    for name, command in group.commands().items():
        if isinstance(command, CommandGroup):
            found |= {f"{name} {rest}": cls for rest, cls in commands(command).items()}
        else:
            found[name] = command
    return found
