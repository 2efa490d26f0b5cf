"""Whether the `paper` loss leaves ln K, with the head fitted to the backbone and left random.

The recipe is shrunk to DINOv2-S, small crops and a small batch, so that a CPU can run it. Any
other flags go to `invar pretrain`.
"""

import argparse
import math
from pathlib import Path

from measure import invar

from invar.pretrain.logger import read_metrics

SHRUNK = (
    *("--config", "paper", "--backbone", "facebook/dinov2-small", "--batch-size", 8),
    *("--optim.lr", 1e-5),  # the recipe's, times the root of the ratio of the batches
    *("--steps", 200, "--views.teacher.size", 112, "--stop-on-collapse", "false"),
    *("--views.student", "[{count: 2, size: 112}, {count: 6, size: 56, scale: [0.05, 0.32]}]"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path)
    args, extra_flags = parser.parse_known_args()
    heads = {"fitted": (), "random": ("--loss.prototype.init-crops", 0)}
    for head, flags in heads.items():
        invar(
            "pretrain",
            *SHRUNK,
            *flags,
            *extra_flags,
            "--data",
            args.corpus,
            "--out",
            args.out / head,
        )
    print(f"ln K is {math.log(65_536):.2f}\n")
    print("| Head | Loss at steps 20, 100 and 200 | Teacher's entropy | Prototypes used |")
    print("|---|---|---|---|")
    for head in heads:
        lines = {line["step"]: line for line in read_metrics(args.out / head)}
        losses = ", ".join(f"{lines[step]['loss']:.2f}" for step in (20, 100, 200))
        entropy = lines[200]["teacher_entropy"]
        used = lines[200]["prototypes_used"]
        print(f"| {head} | {losses} | {entropy:.2f} | {used:,.0f} |")


if __name__ == "__main__":
    main()
