"""Score an encoder on the real frames of twins. Takes the flags of `invar eval transfer`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["eval", "transfer", *sys.argv[1:]])
