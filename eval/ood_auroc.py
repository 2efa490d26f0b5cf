"""Tell simulated frames from real ones. Takes the flags of `invar eval ood`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["eval", "ood", *sys.argv[1:]])
