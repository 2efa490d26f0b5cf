"""The OOD probe's time and memory, on 300 real frames of videos of two lengths and 100 renders.

python benchmarks/ood.py VIDEO [ENCODER]

The long video is VIDEO over and over. The baseline only encodes as many frames, from memory.
"""

import argparse
import os
import tempfile
from pathlib import Path

import measure

from invar.data.real.video import index_video, read_frames, video_writer

REPEATS = 20
BASELINE = """import sys, numpy, invar
encoder, frames = invar.load(sys.argv[1]), numpy.zeros((8, 224, 224, 3), "uint8")
for _ in range(400 // 8): encoder(frames)"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("encoder", nargs="?", default="facebook/dinov2-small")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        clip = index_video(args.video)
        frames = "--pairs", 100, "--cameras", "[front]"
        measure.invar("render", "--config", "quickstart", *frames, "--out", folder / "sim")
        with video_writer(folder / "long.mp4", clip.fps) as add:
            for _ in range(REPEATS):
                for frame in read_frames(args.video, range(clip.count)):
                    add(frame)
        print("\n| | Time | Peak memory |\n|---|---|---|")
        for title, video, cache in (
            (f"{clip.count:,} frames", args.video, "short"),
            (f"{REPEATS * clip.count:,} frames", folder / "long.mp4", "long"),
            (f"{clip.count:,} frames, cached", args.video, "short"),
        ):
            os.environ["INVAR_CACHE"] = str(folder / cache)
            sides = "--real", video, "--sim", folder / "sim"
            cost = measure.invar("eval", "ood", "--encoder", args.encoder, *sides, quiet=True)
            print(f"| {title} | {cost.seconds:.0f} s | {cost.peak_gb:.2f} GB |", flush=True)
        cost = measure.python("-c", BASELINE, args.encoder, quiet=True)
        print(f"| Encoding 400 frames alone | {cost.seconds:.0f} s | {cost.peak_gb:.2f} GB |")


if __name__ == "__main__":
    main()
