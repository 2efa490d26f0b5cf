"""Render a corpus. Takes the flags of `invar render`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["render", *sys.argv[1:]])
