"""Whole `invar render` commands on the paper's mix: memory, two workers beside one, and cost.

python benchmarks/scaling.py [--config paper]
"""

import argparse
import tempfile
from pathlib import Path

from measure import Cost, invar

from invar.data.shards import Corpus

PAPER_PAIRS = 6_300_000


def render(config: str, out: Path, **fields: int) -> Cost:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
    return invar(
        "render", "--config", config, "--holdout-limit=2", *flags, "--out", out, quiet=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="paper")
    config = parser.parse_args().config
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        render(config, out / "warm", pairs=10)  # This fills the cache of decimated meshes.
        for pairs in (20, 200):  # With a new scene for every pair, a leak shows soonest.
            cost = render(config, out / f"{pairs}", pairs=pairs, pairs_per_episode=1, workers=1)
            print(f"{pairs} pairs, each of a new scene: {cost.peak_gb:.2f} GB at most", flush=True)

        for pairs in (804, 2404):  # Start-up is included, and weighs more on the short job.
            seconds = {}
            for workers in (2, 1):
                corpus = out / f"{pairs}-on-{workers}"
                fields = {"pairs": pairs, "pairs_per_shard": 100, "workers": workers}
                seconds[workers] = render(config, corpus, **fields).seconds
            print(
                f"{pairs} pairs: {seconds[1]:.0f} s on one worker and {seconds[2]:.0f} s on two, "
                f"which is {seconds[1] / seconds[2]:.2f} times as fast",
                flush=True,
            )
        shards = Corpus.open(corpus).split("train")
    scale = PAPER_PAIRS / sum(shard.count for shard in shards)
    hours = scale * sum(shard.stats["cpu_seconds"] for shard in shards) / 3600
    size = scale * sum(shard.bytes for shard in shards) / 1e9
    print(
        f"At {PAPER_PAIRS / hours / 3600:.1f} pairs/s a core, physics included, {PAPER_PAIRS:,} "
        f"pairs take {hours:.0f} core-hours and {size:.0f} GB."
    )


if __name__ == "__main__":
    main()
