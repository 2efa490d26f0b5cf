"""For `accelerate launch`. Takes the flags of `invar pretrain`."""

import sys

from invar.cli import main

if __name__ == "__main__":
    main(["pretrain", *sys.argv[1:]])
