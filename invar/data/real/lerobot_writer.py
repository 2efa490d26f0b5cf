"""Writing a LeRobot v3.0 dataset without LeRobot, which needs a newer Python than we do."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import parquet

from invar._utils.files import atomic, write_json
from invar.data.real import video
from invar.data.real.lerobot import INFO

DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_PER_CHUNK = 1000
# Training seeks to single frames, so keyframes are close together.
CODEC_OPTIONS = {"g": "2", "crf": "18"}
PERCENTILES = (1, 10, 50, 90, 99)
# The dataset's color statistics come from this many videos, and a video's from this many frames.
SAMPLED_VIDEOS = 50
SAMPLED_FRAMES = 4


@dataclass(frozen=True, kw_only=True)
class LeRobotWriter:
    """A writer of one LeRobot v3.0 dataset. Call `add_videos` for each episode, then `finish`."""

    folder: Path
    robot: str
    task: str
    fps: int
    cameras: Sequence[str]
    size: tuple[int, int]
    columns: dict[str, list[str]]  # for each feature, the names of its components

    def has_videos(self, episode: int, length: int) -> bool:
        """Whether each camera's video of the episode is there, with all of its frames."""
        with suppress(video.UnreadableFileError):
            indexes = (video.index_video(self._video(name, episode)) for name in self.cameras)
            return all(index.count == length for index in indexes)
        return False

    def add_videos(self, episode: int, videos: Sequence[np.ndarray]) -> None:
        """Write each camera's frames, (steps, H, W, 3), as a video."""
        for camera, frames in zip(self.cameras, videos, strict=True):
            with video.video_writer(self._video(camera, episode), self.fps, CODEC_OPTIONS) as add:
                for frame in frames:
                    add(frame)

    def finish(self, episodes: list[dict[str, np.ndarray]]) -> None:
        """Write the tables and the metadata. An episode has a (steps, width) array per feature."""
        lengths = np.array([len(next(iter(episode.values()))) for episode in episodes])
        steps = np.concatenate([np.arange(length) for length in lengths])
        numbers = {
            name: np.concatenate([episode[name] for episode in episodes]).astype(np.float32)
            for name in self.columns
        } | {
            "timestamp": (steps / self.fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.repeat(np.arange(len(lengths)), lengths),
            "index": np.arange(len(steps)),
            "task_index": np.zeros_like(steps),
        }
        rows = pyarrow.table({name: _column(values) for name, values in numbers.items()})
        self._write(DATA.format(chunk_index=0, file_index=0), rows)
        episode_table = self._episodes_table(lengths, numbers)
        self._write("meta/episodes/chunk-000/file-000.parquet", episode_table)
        self._write("meta/tasks.parquet", self._tasks_table())
        stats = {name: _stats(values.reshape(len(steps), -1)) for name, values in numbers.items()}
        for camera in self.cameras:
            sampled = range(0, len(lengths), -(-len(lengths) // SAMPLED_VIDEOS))
            colors = [self._sample_colors(camera, n, lengths[n]) for n in sampled]
            stats[_video_key(camera)] = _stats(np.concatenate(colors))
        write_json(self.folder / "meta/stats.json", stats)
        # This file is written last, since it marks the folder as a dataset.
        write_json(self.folder / INFO, self._info(numbers, len(lengths)))

    def _video(self, camera: str, episode: int) -> Path:
        return self.folder / VIDEO.format(video_key=_video_key(camera), **_location(episode))

    def _write(self, name: str, table: pyarrow.Table) -> None:
        with atomic(self.folder / name) as partial:
            parquet.write_table(table, partial)

    def _episodes_table(self, lengths: np.ndarray, numbers: dict[str, np.ndarray]) -> pyarrow.Table:
        """Each episode's place and statistics. LeRobot's dataset tools aggregate the latter."""
        rows = []
        stop = 0
        for episode, length in enumerate(lengths.tolist()):
            stop += length
            row = {"episode_index": episode, "tasks": [self.task], "length": length}
            row |= {"dataset_from_index": stop - length, "dataset_to_index": stop}
            span = {"from_timestamp": 0.0, "to_timestamp": length / self.fps}
            groups = {"data": _location(0), "meta/episodes": _location(0)}
            for name, values in numbers.items():
                groups[f"stats/{name}"] = _stats(values[stop - length : stop].reshape(length, -1))
            for camera in self.cameras:
                key = _video_key(camera)
                colors = self._sample_colors(camera, episode, length)
                groups[f"videos/{key}"] = _location(episode) | span
                groups[f"stats/{key}"] = _stats(colors) | {"count": [length]}
            for prefix, group in groups.items():
                row |= {f"{prefix}/{key}": value for key, value in group.items()}
            rows.append(row)
        return pyarrow.Table.from_pylist(rows)

    def _tasks_table(self) -> pyarrow.Table:
        """The table of tasks. LeRobot reads it with pandas, and expects the text as the index."""
        kinds = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
        columns = [
            {"name": n, "field_name": n, "pandas_type": p, "numpy_type": t, "metadata": None}
            for n, (p, t) in kinds.items()
        ]
        pandas = json.dumps({"index_columns": ["task"], "columns": columns})
        return pyarrow.table({"task_index": [0], "task": [self.task]}, metadata={"pandas": pandas})

    def _sample_colors(self, camera: str, episode: int, length: int) -> np.ndarray:
        """(pixels, 3, 1, 1), from 0 to 1."""
        numbers = np.linspace(0, length - 1, SAMPLED_FRAMES).astype(int).tolist()
        frames = video.read_frames(self._video(camera, episode), numbers)
        pixels = [frame[::4, ::4].reshape(-1, 3, 1, 1) for frame in frames]
        return np.concatenate(pixels) / np.float32(255)

    def _info(self, numbers: dict[str, np.ndarray], episodes: int) -> dict[str, Any]:
        features: dict[str, Any] = {
            name: {"dtype": str(x.dtype), "shape": [x[0].size], "names": self.columns.get(name)}
            for name, x in numbers.items()
        }
        height, width = self.size
        stream = {"height": height, "width": width, "channels": 3, "fps": self.fps}
        stream_info = stream | {"codec": "h264", "pix_fmt": "yuv420p"}
        for camera in self.cameras:
            features[_video_key(camera)] = {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channels"],
                "info": {f"video.{name}": value for name, value in stream_info.items()},
            }
        return {
            "codebase_version": "v3.0",
            "robot_type": self.robot,
            "fps": self.fps,
            "total_episodes": episodes,
            "total_frames": len(numbers["index"]),
            "total_tasks": 1,
            "splits": {"train": f"0:{episodes}"},
            "chunks_size": FILES_PER_CHUNK,
            "data_path": DATA,
            "video_path": VIDEO,
            "features": features,
        }


def _video_key(camera: str) -> str:
    return "observation.images." + camera.replace("/", "_")  # LeRobot refuses a slash.


def _location(number: int) -> dict[str, Any]:
    return dict(zip(("chunk_index", "file_index"), divmod(number, FILES_PER_CHUNK), strict=True))


def _column(values: np.ndarray) -> Any:
    if values.ndim == 1:
        return values
    return pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _stats(values: np.ndarray) -> dict[str, Any]:
    values = values.astype(float)
    stats = {"min": values.min(axis=0), "max": values.max(axis=0)}
    stats |= {"mean": values.mean(axis=0), "std": values.std(axis=0)}
    stats |= {f"q{q:02d}": np.percentile(values, q, axis=0) for q in PERCENTILES}
    return {name: value.tolist() for name, value in stats.items()} | {"count": [len(values)]}
