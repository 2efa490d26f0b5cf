"""Compare policies in closed loop. Takes the flags of `invar policy benchmark`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["policy", "benchmark", *sys.argv[1:]])
