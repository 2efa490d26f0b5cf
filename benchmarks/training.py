"""Whole steps of a recipe from shards on disk, by invar and by the stock stack.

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
from invar.encoder.acceleration import has_bf16
from invar.encoder.loading import choose_device, load_backbone
from invar.pretrain import throughput
from invar.pretrain.config import PretrainConfig
from invar.pretrain.distributed.engine import default_workers
from invar.pretrain.launch import pretrain
from invar.pretrain.logger import read_metrics

STACKS = ("stock", "invar")
# Pairs in a batch, steps in a timed window, and windows, of which the first is a warm-up.
SIZES = {"cuda": (256, 48, 4), "cpu": (16, 2, 2)}


def main() -> None:
    device = choose_device(None).type
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", choices=("paper", "gpu"), default="paper")
    parser.add_argument("--data", type=Path, help="a corpus; default: 400 pairs, rendered now")
    parser.add_argument("--batch-size", type=int, default=SIZES[device][0])
    default = "bf16" if device == "cuda" else "fp32"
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


def recipe(name: str, changes: dict[str, Any]) -> PretrainConfig:
    """That recipe on random DINOv3 weights, with nothing but its steps to take time."""
    quick: dict[str, Any] = {
        "backbone": "random:vit_small_plus_patch16_dinov3",
        "validation.pairs": 0,
        "stop_on_collapse": False,  # Random weights have no features to keep.
    }
    if name == "paper":
        quick["loss.prototype.init_crops"] = 16
    return load(PretrainConfig, "pretrain", name, quick | changes)


def time_steps(config: PretrainConfig, stack: str, data: Path, warm_up: int) -> dict[str, float]:
    """Train with one stack, and time the steps after `warm_up`, a multiple of `log_every`."""
    device = choose_device(None)
    if stack == "invar":
        with tempfile.TemporaryDirectory() as run:
            pretrain(config, [data], Path(run))
            lines = read_metrics(Path(run))
    else:
        import stock

        bf16 = has_bf16(device) if config.precision == "auto" else config.precision == "bf16"
        lines = stock.train(config, data, device, bf16, default_workers(device))
    timed = [line for line in lines if line["step"] > warm_up]
    return {
        "pairs_per_s": statistics.harmonic_mean(line["pairs_per_s"] for line in timed),
        "data_wait": statistics.mean(line["data_wait"] for line in timed),
        "gpu_gb": torch.cuda.max_memory_allocated() / 1e9 if device.type == "cuda" else 0,
    }


def run_one(args: argparse.Namespace, stack: str, file: Path) -> None:
    """Time one stack. Each has a process of its own, so that its peak memory can be read."""
    device = choose_device(None)
    _, window, windows = SIZES[device.type]
    changes = {
        "batch_size": args.batch_size,
        "precision": args.precision,
        "steps": window * windows,
        "log_every": window,
        "compile": args.compile_stock if stack == "stock" else device.type == "cuda",
    }
    result = time_steps(recipe(args.recipe, changes), stack, args.data, window)
    result["peak"] = max(throughput.peak_flops(device, args.precision == "bf16") for _ in range(5))
    file.write_text(json.dumps(result))


def report(args: argparse.Namespace, results: dict[str, list[dict[str, Any]]]) -> None:
    config = recipe(args.recipe, {})
    on_cuda = torch.cuda.is_available()
    peak = max(run["peak"] for runs in results.values() for run in runs)
    where = torch.cuda.get_device_name() if on_cuda else "CPU"
    print(
        f"\n{where}, {torch.get_num_threads()} threads, {args.precision}, batch {args.batch_size}"
    )
    print(f"Measured matrix-multiply peak: {peak / 1e9:,.0f} GFLOP/s\n")
    memory = "gpu_gb" if on_cuda else "host_gb"
    print("| Stack | Pairs/s | Peak memory | GFLOP a pair | Share of peak | Waiting for data |")
    print("|---|---|---|---|---|---|")
    vit = load_backbone(config.backbone).vit
    for stack, runs in results.items():
        rates = [run["pairs_per_s"] for run in runs]
        # The stock stack runs the last MLP on every token, even if no loss term reads them.
        with mock.patch.object(throughput, "can_skip_patches", return_value=stack == "invar"):
            flops = throughput.flops_per_pair(config, vit)
        rate = statistics.median(rates)
        wait = statistics.mean(run["data_wait"] for run in runs)
        print(
            f"| {stack} | {rate:.2f} ({min(rates):.2f} to {max(rates):.2f}) "
            f"| {max(run[memory] for run in runs):.1f} GB | {flops / 1e9:.0f} "
            f"| {rate * flops / peak:.0%} | {wait:.1%} |"
        )
    rounds = zip(*results.values(), strict=True)
    ratios = [ours["pairs_per_s"] / other["pairs_per_s"] for other, ours in rounds]
    by_round = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    print(f"\ninvar is {statistics.median(ratios):.2f} times as fast (by round: {by_round}).")


if __name__ == "__main__":
    main()
