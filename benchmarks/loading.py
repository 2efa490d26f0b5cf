"""How fast one core loads pairs, and whether a step's time and memory grow with the corpus.

The large corpora are hard links to one rendered shard, so reads come from the page cache.
"""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import measure
import torch

from invar.config import load
from invar.data.shards import Corpus
from invar.pretrain.config import PretrainConfig
from invar.pretrain.loader.batches import BatchDataset, load_batches
from invar.pretrain.loader.sources import open_data
from invar.pretrain.logger import read_metrics

SHARD = 1000
SIZES = (630_000, 6_300_000)
STEPS = 30
ROUNDS = 3
# A network so small that loading is much of each step, and any growth in it shows.
SMALL = (
    *("--config", "quickstart", "--backbone", "random:test_vit", "--batch-size", 256),
    *("--views.teacher.size", 32, "--views.student", "[{size: 16, aligned: true}]"),
    *("--steps", 160, "--log-every", 20, "--stop-on-collapse", "false"),
)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pairs = "--pairs", SHARD + 2, "--pairs-per-shard", SHARD, "--holdout-limit", 1
        measure.invar("render", "--config", "quickstart", *pairs, "--out", folder / "rendered")
        corpora = [enlarge(Corpus.open(folder / "rendered"), folder / str(n), n) for n in SIZES]

        print("\n| Workers | Pairs/s | Trainer's CPU time for 1,000 pairs |\n|---|---|---|")
        for workers in (0, 1, 2):
            rate, busy = loading_rate(corpora[-1], workers)
            print(f"| {workers} | {rate:.0f} | {1000 * busy:.2f} s |")

        print("\n| Pairs | Step | Waiting for data | Peak memory |\n|---|---|---|---|")
        for turn in range(ROUNDS):
            for size, corpus in zip(SIZES, corpora, strict=True):
                run = folder / f"run-{size}-{turn}"
                cost = measure.invar("pretrain", *SMALL, "--data", corpus, "--out", run, quiet=True)
                lines = read_metrics(run)[2:]
                rate, wait = (
                    statistics.median(line[name] for line in lines)
                    for name in ("pairs_per_s", "data_wait")
                )
                print(
                    f"| {size:,} | {256_000 / rate:.0f} ms | {wait:.0%} | {cost.peak_gb:.2f} GB |"
                )


def enlarge(corpus: Corpus, folder: Path, pairs: int) -> Path:
    (shard,) = corpus.split("train")
    copies = [replace(shard, name=f"train-{index:06d}") for index in range(pairs // shard.count)]
    folder.mkdir()
    for copy in copies:
        copy.tar(folder).hardlink_to(shard.tar(corpus.folder))
        copy.sidecar(folder).hardlink_to(shard.sidecar(corpus.folder))
    replace(corpus, folder=folder, shards=copies, planned_pairs=pairs).write_manifest()
    return folder


def loading_rate(corpus: Path, workers: int) -> tuple[float, float]:
    """Pairs a second for the `paper` recipe, and this process's CPU seconds for each."""
    config = load(PretrainConfig, "pretrain", "paper")
    dataset = BatchDataset(open_data([corpus], config).sources, config)
    loaded = load_batches(dataset, range(STEPS + 1), workers, torch.device("cpu"))
    next(loaded)
    started = time.perf_counter()
    busy = time.process_time()
    pairs = config.batch_size * sum(not isinstance(batch, Exception) for batch in loaded)
    return pairs / (time.perf_counter() - started), (time.process_time() - busy) / pairs


if __name__ == "__main__":
    main()
