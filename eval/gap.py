"""Report the sim-to-real gap. Takes the flags of `invar eval gap`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["eval", "gap", *sys.argv[1:]])
