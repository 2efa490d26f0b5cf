"""Whole steps of the `paper` recipe from shards on disk, by invar and by the stock stack.

It runs on a GPU if there is one, and downloads nothing: the DINOv3 weights are random.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import measure
import torch

from invar.config import load
from invar.encoder.loading import load_backbone
from invar.pretrain import throughput
from invar.pretrain.config import PretrainConfig
from invar.pretrain.distributed.engine import default_workers
from invar.pretrain.launch import pretrain
from invar.pretrain.logger import read_metrics

STACKS = ("stock", "invar")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Pairs in a batch, steps in a timed window, and windows, of which the first is a warm-up.
BATCH, WINDOW, WINDOWS = (256, 30, 4) if DEVICE.type == "cuda" else (16, 2, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a corpus; default: 400 pairs, rendered now")
    parser.add_argument("--batch-size", type=int, default=BATCH)
    default = "bf16" if DEVICE.type == "cuda" else "fp32"
    parser.add_argument("--precision", choices=("fp32", "bf16"), default=default)
    parser.add_argument("--rounds", type=int, default=3, help="the stacks take turns")
    parser.add_argument("--compile-stock", action="store_true", help="give it torch.compile too")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        run_one(args, args.child[0], Path(args.child[1]))
    else:
        compare(args)


def compare(args: argparse.Namespace) -> None:
    results: dict[str, list[dict[str, Any]]] = {stack: [] for stack in STACKS}
    with tempfile.TemporaryDirectory() as folder:
        data = args.data or Path(folder, "corpus")
        file = Path(folder, "result.json")
        if not args.data:
            measure.invar("render", "--config", "quickstart", "--pairs", 400, "--out", data)
        for stack in STACKS * args.rounds:
            arguments = *sys.argv, "--data", data, "--child", stack, file
            cost = measure.python(*arguments, interval_s=0.05)
            results[stack].append({"host_gb": cost.peak_gb, **json.loads(file.read_text())})
    report(args, results)


def recipe(args: argparse.Namespace) -> PretrainConfig:
    changes = {
        "backbone": "random:vit_small_plus_patch16_dinov3",
        "batch_size": args.batch_size,
        "precision": args.precision,
        "steps": WINDOW * WINDOWS,
        "log_every": WINDOW,
        "validation.pairs": 0,
        "loss.prototype.init_crops": 16,  # before the first step, so it is not timed
        "stop_on_collapse": False,  # random weights have no features to keep
    }
    return load(PretrainConfig, "pretrain", "paper", changes)


def run_one(args: argparse.Namespace, stack: str, file: Path) -> None:
    """Time one stack. Each has a process of its own, so that its peak memory can be read."""
    config = recipe(args)
    bf16 = args.precision == "bf16"
    if stack == "invar":
        with tempfile.TemporaryDirectory() as run:
            pretrain(config, [args.data], Path(run))
            lines = read_metrics(Path(run))
    else:
        import stock

        workers = default_workers(DEVICE)
        lines = stock.train(config, args.data, DEVICE, bf16, workers, args.compile_stock)
    timed = [line for line in lines if line["step"] > WINDOW]
    result = {
        "rate": statistics.harmonic_mean(line["pairs_per_s"] for line in timed),
        "wait": statistics.mean(line["data_wait"] for line in timed),
        "gpu_gb": torch.cuda.max_memory_allocated() / 1e9 if DEVICE.type == "cuda" else 0,
        "peak": max(throughput.peak_flops(DEVICE, bf16) for _ in range(5)),
    }
    file.write_text(json.dumps(result))


def report(args: argparse.Namespace, results: dict[str, list[dict[str, Any]]]) -> None:
    config = recipe(args)
    peak = max(run["peak"] for runs in results.values() for run in runs)
    where = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU"
    print(
        f"\n{where}, {torch.get_num_threads()} threads, {args.precision}, batch {args.batch_size}"
    )
    print(f"Measured matrix-multiply peak: {peak / 1e9:,.0f} GFLOP/s\n")
    memory = "gpu_gb" if DEVICE.type == "cuda" else "host_gb"
    print("| Stack | Pairs/s | Peak memory | GFLOP a pair | Share of peak | Waiting for data |")
    print("|---|---|---|---|---|---|")
    vit = load_backbone(config.backbone).vit
    for stack, runs in results.items():
        rates = [run["rate"] for run in runs]
        # The stock stack runs the last MLP on every token, even if no loss term reads them.
        with mock.patch.object(throughput, "can_skip_patches", return_value=stack == "invar"):
            flops = throughput.flops_per_pair(config, vit)
        rate = statistics.median(rates)
        print(
            f"| {stack} | {rate:.2f} ({min(rates):.2f} to {max(rates):.2f}) "
            f"| {max(run[memory] for run in runs):.1f} GB | {flops / 1e9:.0f} "
            f"| {rate * flops / peak:.0%} | {statistics.mean(run['wait'] for run in runs):.1%} |"
        )
    ratios = [ours["rate"] / other["rate"] for other, ours in zip(*results.values(), strict=True)]
    by_round = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    print(f"\ninvar is {statistics.median(ratios):.2f} times as fast (by round: {by_round}).")


if __name__ == "__main__":
    main()
