"""The `invar` command: it parses the flags, runs a command, and reports its errors."""

import errno
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from invar._utils.processes import is_first_rank
from invar.cli.base import CommandGroup
from invar.cli.commands import INVAR
from invar.cli.help import command_help, group_help
from invar.cli.parser import find_command, parse
from invar.errors import InvarError, Stopped, UsageError, without_secrets
from invar.version import __version__

_DISK_FIXES = {
    errno.ENOSPC: "Free some space, and run the same command again to resume.",
    errno.EDQUOT: "Free some space, and run the same command again to resume.",
    errno.EFBIG: "Raise the limit on file size, and run the same command again to resume.",
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command line. An error that the user can fix exits with one message."""
    words = sys.argv[1:] if argv is None else argv
    try:
        with _tracebacks(shown="--debug" in words):
            _run([word for word in words if word != "--debug"])
    except UsageError as error:
        print(f"invar: {without_secrets(str(error))}", file=sys.stderr)
        sys.exit(2)
    except InvarError as error:
        _fail(str(error))
    except BrokenPipeError:  # such as `invar inspect CORPUS | head`
        sys.exit(1)
    except OSError as error:
        fix = _DISK_FIXES.get(error.errno or 0, "Check the path and its permissions.")
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}. {fix}")
    except KeyboardInterrupt as stop:
        if is_first_rank():
            print("\nInterrupted. Run the same command again to resume.", file=sys.stderr)
        sys.exit(128 + (stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT))


def _run(argv: list[str]) -> None:
    program, command, words = find_command(INVAR, argv)
    wants_help = "--help" in words or "-h" in words
    if not isinstance(command, CommandGroup):
        if wants_help:
            print(command_help(program, command, words))
        else:
            parse(program, command, words).run()
    elif wants_help:
        print(group_help(program, command))
    elif words == ["--version"]:
        print(f"invar {__version__}")
    else:
        choices = ", ".join(command.commands())
        raise UsageError(f"Name a command after `{program}`, before any flag: {choices}.")


@contextmanager
def _tracebacks(shown: bool) -> Iterator[None]:
    """If `shown`, print the traceback of each error that `main` reduces to a message."""
    try:
        yield
    except (InvarError, OSError, KeyboardInterrupt) as error:
        if shown:
            import traceback

            # `raise ... from None` hides the first cause, which is the one to debug.
            cause: BaseException | None = error
            while cause:
                cause.__suppress_context__ = False
                cause = cause.__context__
            lines = traceback.format_exception(error)
            print(without_secrets("".join(lines)), end="", file=sys.stderr)
        raise


def _fail(message: str) -> None:
    if not is_first_rank():
        # If every rank has this error, the launcher stops the others once the first has said it.
        time.sleep(10)
    sys.exit(f"invar: {without_secrets(message)}")
