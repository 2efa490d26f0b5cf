"""Prepare the data of the studies and of the bundled encoders, in runs/data.

python benchmarks/study_data.py DATA [NAME ...]

DATA is the folder of real sets that benchmarks/README.md lists. NAME picks corpora to render.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import layouts
import measure

from invar._utils.files import partial_of, remove
from invar.data.real.video import index_video, read_frames

OUT = Path("runs/data")
THREE_ROBOTS = "--config", "embodiments", "--own-colors", 0
SO101 = (
    *(*THREE_ROBOTS, "--mix", "[{robot: so101, tasks: [pick_place, stack, sweep, play]}]"),
    *("--holdout-share", 0.3333, "--seed", 1),
)
VGA = "--height", 480, "--width", 640
CORPORA = {
    "three": (*THREE_ROBOTS, "--pairs", 4400),
    "so101": (*SO101, "--pairs", 1200),
    "so101-vga": (*SO101, "--pairs", 180, "--pairs-per-episode", 2, *VGA),
    "four": ("--config", "small-v1"),
    "small": ("--config", "small-v2"),
}


def droid_frames(source: Path, folder: Path) -> None:
    """Save every second frame of the videos in DROID's train split."""
    for video in sorted(source.glob("train/*/*.mp4")):
        numbers = range(0, index_video(video).count, 2)
        for number, frame in zip(numbers, read_frames(video, numbers), strict=True):
            layouts.save(folder / f"{video.parent.name}-{video.stem}/{number:05d}.png", frame)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("corpora", nargs="*", metavar="NAME", help=", ".join(CORPORA))
    args = parser.parse_args()
    data = args.data.resolve()
    sets: dict[str, tuple[str, Callable[[Path, Path], object]]] = {
        "clip": ("robot-clip-masks", layouts.robot_clip_davis),
        "bins": ("rgbd-bins", layouts.bins),
        "droid-frames": ("droid-many-rigs", droid_frames),
        "franka-one-rig": ("franka-one-rig", lambda source, link: link.symlink_to(source)),
    }
    for name, (source, make) in sets.items():
        if not (OUT / name).exists():
            partial = partial_of(OUT / name)
            remove(partial)
            make(data / source, partial)
            partial.rename(OUT / name)
    photos = "--textures", data / "textures-cc0", "--backgrounds", data / "backgrounds-cc0"
    for name in args.corpora:
        measure.invar("render", *photos, *CORPORA[name], "--out", OUT / name)


if __name__ == "__main__":
    main()
