"""Draw what an encoder sees. Takes the flags of `invar eval figures`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["eval", "figures", *sys.argv[1:]])
