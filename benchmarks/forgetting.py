"""What an encoder retains, on real sets and on rendered ones.

python benchmarks/forgetting.py ENCODER DATA FOLDER [--split val]

DATA holds robot-clip-masks, rgbd-bins and franka-one-rig. FOLDER keeps the sets for the next run.
"""

import argparse
import shutil
from pathlib import Path

import layouts
import measure

from invar.sim.render.gl import find_backend


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder")
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", default="all")
    args = parser.parse_args()
    sets = args.folder / "sets"
    if not sets.exists():
        find_backend().activate()
        partial = args.folder / "sets.partial"
        shutil.rmtree(partial, ignore_errors=True)
        layouts.robot_clip_davis(args.data / "robot-clip-masks", partial / "clip")
        layouts.bins(args.data / "rgbd-bins", partial / "bins")
        layouts.rendered_classes(partial / "classes")
        layouts.rendered_episodes(partial / "episodes")
        partial.rename(sets)
    bins = sets / "bins"
    episodes = sets / "episodes"
    for name, flags in {
        "clips": ("--real", args.data / "franka-one-rig", "--camera", 0, "--davis", sets / "clip"),
        "bins": ("--depth", bins, "--depth-unit", 1e-4, "--davis", bins),
        "rendered": ("--classes", sets / "classes", "--davis", episodes, "--depth", episodes),
    }.items():
        out = args.folder / f"{Path(args.encoder).name}-{name}-{args.split}"
        common = "--encoder", args.encoder, "--split", args.split, "--out", out
        cost = measure.invar("eval", "retention", *common, *flags)
        print(f"The {name} sets took {cost.seconds:.0f} s and {cost.peak_gb:.1f} GB.\n")


if __name__ == "__main__":
    main()
