"""The `invar` command: argument parsing and printing."""

import errno
import importlib
import signal
import sys
import time
from collections.abc import Sequence

from invar._utils.processes import is_first_rank
from invar.cli.arguments import parse
from invar.errors import InvarError, Stopped

_DISK_FIXES = {
    errno.ENOSPC: "Free some space, and run the same command again to resume.",
    errno.EDQUOT: "Free some space, and run the same command again to resume.",
    errno.EFBIG: "Raise the limit on file size, and run the same command again to resume.",
}


def main(argv: Sequence[str] | None = None) -> None:
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        # Imported after parsing, so that --help is quick.
        getattr(importlib.import_module(f"invar.cli.{args.module}"), args.run)(args)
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


def _fail(message: str) -> None:
    if not is_first_rank():
        # If every rank has this error, the launcher stops the others once the first has said it.
        time.sleep(10)
    sys.exit(f"invar: {message}")
