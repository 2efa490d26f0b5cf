"""Score an encoder. Takes the flags of `invar eval patch-matching`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["eval", "patch-matching", *sys.argv[1:]])
