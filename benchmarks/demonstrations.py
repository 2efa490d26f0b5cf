"""Peak memory of `invar policy train` on 1080p video, and on HDF5 at ten times the episodes.

python benchmarks/demonstrations.py OUT [video] [hdf5]

HDF5 goes through a tiny encoder with random weights, so that its figures are those of reading.
"""

import os
import sys
from pathlib import Path

import h5py
import numpy as np
from measure import invar

from invar.data.real.lerobot_writer import LeRobotWriter

STEPS = 64
CAMERAS = ("front", "wrist")


def frames(height: int, width: int) -> np.ndarray:
    """A gray level for each step."""
    levels = 4 * np.arange(STEPS, dtype=np.uint8)
    return np.broadcast_to(levels[:, None, None, None], (STEPS, height, width, 3))


def write_video_dataset(folder: Path) -> None:
    rng = np.random.default_rng(0)
    columns = {"observation.state": ["a", "b"], "action": ["a", "b"]}
    size = (1080, 1920)
    writer = LeRobotWriter(
        folder=folder,
        robot="none",
        task="none",
        fps=30,
        cameras=CAMERAS,
        size=size,
        columns=columns,
    )
    for episode in range(2):
        writer.add_videos(episode, [frames(*size)] * len(CAMERAS))
    writer.finish([{name: rng.random((STEPS, 2)) for name in columns} for _ in range(2)])


def write_robomimic(path: Path, episodes: int) -> None:
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs["fps"] = 20
        for number in range(episodes):
            episode = file.create_group(f"data/demo_{number}")
            episode["actions"] = rng.random((STEPS, 7))
            episode["obs/robot0_eef_pos"] = rng.random((STEPS, 3))
            for camera in CAMERAS:
                episode[f"obs/{camera}_image"] = frames(128, 128)


def report(label: str, data: Path, *flags: object) -> None:
    folders = ("--data", data, "--out", f"{data}-policy")
    cost = invar("policy", "train", "--epochs", 5, *flags, *folders, quiet=True)
    print(f"{label}: {cost.peak_gb:.2f} GB, {cost.seconds:.0f} s", flush=True)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True)
    os.environ["INVAR_CACHE"] = str(out / "cache")
    kinds = sys.argv[2:] or ["video", "hdf5"]
    if "video" in kinds:
        write_video_dataset(out / "video")
        report(
            "Two 1080p cameras", out / "video", "--encoder", "facebook/dinov2-small", "--stride", 2
        )
    for count in (10, 100) if "hdf5" in kinds else ():
        write_robomimic(path := out / f"{count}.hdf5", count)
        report(
            f"{count} episodes ({path.stat().st_size / 1e6:.0f} MB)",
            path,
            "--encoder",
            "random:test_vit",
            "--size",
            64,
        )
