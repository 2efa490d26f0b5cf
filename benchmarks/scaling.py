"""Whole `invar render` commands: one worker beside two, and memory at ten times the pairs.

python benchmarks/scaling.py [--config paper] [--pairs 800]
"""

import argparse
import tempfile
from pathlib import Path

from measure import invar

from invar.corpus import Corpus

PAPER_PAIRS = 6_300_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="paper")
    parser.add_argument("--pairs", type=int, default=800)
    args = parser.parse_args()
    print("| Pairs | Workers | Seconds | Pairs/s | Peak memory (GB) |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for pairs, workers in ((args.pairs // 10, 2), (args.pairs, 2), (args.pairs, 1)):
            out = Path(scratch) / f"{pairs}-{workers}"
            # Small shards and a small hold-out, so that this has the proportions of a large corpus.
            shape = "--pairs-per-shard", 40, "--holdout-limit", 4
            flags = "--config", args.config, "--pairs", pairs, "--workers", workers, *shape
            seconds, peak = invar("render", *flags, "--out", out, quiet=True)
            print(f"| {pairs} | {workers} | {seconds:.1f} | {pairs / seconds:.2f} | {peak:.2f} |")
        shards = Corpus.open(out).split("train")
    scale = PAPER_PAIRS / sum(shard.count for shard in shards)
    hours = scale * sum(shard.stats["cpu_seconds"] for shard in shards) / 3600
    size = scale * sum(shard.bytes for shard in shards) / 1e9
    print(f"\nAt that rate, {PAPER_PAIRS:,} pairs take {hours:.0f} core-hours and {size:.0f} GB.")


if __name__ == "__main__":
    main()
