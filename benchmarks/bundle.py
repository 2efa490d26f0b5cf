"""For maintainers: put a finished run's adapters into the package, under a new name.

python benchmarks/bundle.py RUN NAME --card CARD.md --revision COMMIT_OF_THE_BACKBONE
"""

import argparse
import sys
from pathlib import Path

from invar import InvarError
from invar.pretrain.export import bundle

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("name")
    parser.add_argument("--card", type=Path, required=True)
    parser.add_argument("--revision", required=True)
    parser.add_argument("--strength", type=float, default=1)
    args = parser.parse_args()
    try:
        bundle(args.run, args.name, args.card, args.revision, args.strength)
    except InvarError as error:
        sys.exit(str(error))
