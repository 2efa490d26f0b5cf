"""`invar adapt` on each twin's own scene with no real frame, beside four baselines.

python benchmarks/adapt.py OUT TWIN [TWIN ...] [--pretrain.steps N ...]

The baselines are DINOv2-S and the encoder that the run starts from, each with probes that are
fitted on clean renders and under domain randomization (DR). Running it again resumes, and prints
the table of all that OUT holds.
"""

import argparse
import json
from pathlib import Path

import measure
import numpy as np

from invar.report.metric_labels import PLAIN

BASELINES = {"dinov2.json": ("--backbone", "facebook/dinov2-small"), "result.json": ()}


def run(twin: Path, folder: Path, flags: list[str]) -> None:
    if not (folder / "adapted/report.json").exists():
        is_resumed = folder.exists()
        cost = measure.invar(
            "adapt", "--twin", twin, "--real-pairs", 0, "--out", folder / "adapted", *flags
        )
        if not is_resumed:
            (folder / "cost.json").write_text(json.dumps(cost._asdict()))
    scored = "--encoder", folder / "adapted/encoder", "--twin", twin, "--domain-randomization"
    for file, baseline in BASELINES.items():
        if not (folder / file).exists():
            measure.invar("eval", "transfer", *scored, *baseline, "--json", folder / file)


def print_table(out: Path) -> None:
    print("| Twin | Frames | DINOv2-S | With DR | Start | With DR | Adapted | Keypoint | Cost |")
    print("|---|---|---|---|---|---|---|---|---|")
    means = []
    for folder in sorted(out.iterdir()):
        if not all((folder / file).exists() for file in BASELINES):
            continue
        results = [json.loads((folder / file).read_text()) for file in BASELINES]
        adapted = results[-1]
        models = [result[key] for result in results for key in ("backbone", "domain_randomization")]
        models.append(adapted)
        errors = " | ".join(PLAIN.format(model, "relative_error") for model in models)
        keypoints = ", ".join(PLAIN.number(model["keypoint"]) for model in models)
        frames = sum(view["frames"] for view in adapted["samples"].values())
        cost = ""
        if (file := folder / "cost.json").exists():
            spent = measure.Cost(**json.loads(file.read_text()))
            cost = f"{spent.seconds / 60:.0f} min, {spent.peak_gb:.1f} GB"
        print(f"| {folder.name} | {frames} | {errors} | {keypoints} | {cost} |")
        means.append([[model[name] for model in models] for name in ("relative_error", "keypoint")])
    mean_errors, mean_keypoints = (map(PLAIN.number, row) for row in np.mean(means, axis=0))
    print(f"| Mean | | {' | '.join(mean_errors)} | {', '.join(mean_keypoints)} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("twins", nargs="+", type=Path, metavar="TWIN")
    args, flags = parser.parse_known_args()
    for twin in args.twins:
        run(twin, args.out / twin.name, flags)
    print_table(args.out)


if __name__ == "__main__":
    main()
