"""Replay recorded commands. Takes the flags of `invar eval replay`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["eval", "replay", *sys.argv[1:]])
