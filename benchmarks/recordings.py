"""Time and memory to open a LeRobot v3 dataset and read every episode's rows.

Usage: python benchmarks/recordings.py [EPISODES ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
from measure import python
from pyarrow import parquet

from invar.data.real.video import video_writer

FRAMES = 20  # of each episode
FPS = 10
KEY = "observation.images.front"
OPEN = """
import pathlib, sys, time
from invar.data.real.lerobot import LeRobotDataset
from invar.data.real.recording import open_recording
folder = pathlib.Path(sys.argv[1])
started = time.process_time()
clips = open_recording(folder).clips
opened = time.process_time()
dataset = LeRobotDataset(folder, [])
rows = sum(len(dataset.rows(episode, ["action"])["action"]) for episode in dataset.tables)
print(f"{len(clips)} episodes: opened in {opened - started:.2f} CPU s, "
      f"{rows} rows read in {time.process_time() - opened:.2f} CPU s", end="")
"""


def write_dataset(folder: Path, count: int) -> None:
    """All of the episodes share one video and one table, as short ones do in v3."""
    episodes = np.arange(count)
    rows = np.arange(count * FRAMES)
    tables = {
        "data": {
            "episode_index": rows // FRAMES,
            "frame_index": rows % FRAMES,
            "action": list(np.zeros((len(rows), 6), np.float32)),
        },
        "meta/episodes": {
            "episode_index": episodes,
            "length": [FRAMES] * count,
            f"videos/{KEY}/from_timestamp": episodes * FRAMES / FPS,
        },
    }
    for name, columns in tables.items():
        (folder / name).mkdir(parents=True)
        parquet.write_table(pyarrow.table(columns), folder / name / "file-000.parquet")
    info = {
        "codebase_version": "v3.0",
        "fps": FPS,
        "data_path": "data/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/file-{file_index:03d}.mp4",
        "features": {KEY: {"dtype": "video"}, "action": {"dtype": "float32"}},
    }
    (folder / "meta/info.json").write_text(json.dumps(info))
    options = {"preset": "ultrafast"}
    with video_writer(folder / "videos" / KEY / "file-000.mp4", FPS, options) as add:
        for _ in rows:
            add(np.zeros((16, 16, 3), np.uint8))


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (300, 3000)):
        with tempfile.TemporaryDirectory() as folder:
            write_dataset(Path(folder), count)
            cost = python("-c", OPEN, folder, interval_s=0.02)
            print(f", peak {1000 * cost.peak_gb:.0f} MB", flush=True)
