"""Clone demonstrations on a frozen encoder. Takes the flags of `invar policy train`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["policy", "train", *sys.argv[1:]])
