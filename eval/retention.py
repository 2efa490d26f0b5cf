"""Read what an encoder retains. Takes the flags of `invar eval retention`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["eval", "retention", *sys.argv[1:]])
