"""Writing a LeRobot v3.0 dataset without LeRobot, which needs a newer Python than we do."""

import json
from collections.abc import Sequence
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
FILES_IN_A_CHUNK = 1000
# Training seeks to single frames, so keyframes are close together.
CODEC_OPTIONS = {"g": "2", "crf": "18"}
QUANTILES = 1, 10, 50, 90, 99
SAMPLED_VIDEOS, SAMPLED_FRAMES = 50, 4  # for the colours' statistics


@dataclass(frozen=True, kw_only=True)
class LeRobotWriter:
    """Each episode has a video of its own for each camera. Write those, and then `finish`."""

    folder: Path
    robot: str
    task: str
    fps: int
    cameras: Sequence[str]
    size: tuple[int, int]
    columns: dict[str, list[str]]  # the name of each number in each

    def has_videos(self, episode: int) -> bool:
        return all(self._video(camera, episode).exists() for camera in self.cameras)

    def add_videos(self, episode: int, frames: np.ndarray) -> None:
        """(steps, cameras, H, W, 3)."""
        for index, camera in enumerate(self.cameras):
            with video.video_writer(self._video(camera, episode), self.fps, CODEC_OPTIONS) as add:
                for frame in frames[:, index]:
                    add(frame)

    def finish(self, episodes: list[dict[str, np.ndarray]]) -> None:
        """Each episode's `columns`, (steps, width)."""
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
        self._write("meta/episodes/chunk-000/file-000.parquet", self._listing(lengths))
        self._write("meta/tasks.parquet", self._tasks())
        stats = {name: _stats(values.reshape(len(steps), -1)) for name, values in numbers.items()}
        stats |= {_key(camera): _stats(self._colours(camera, lengths)) for camera in self.cameras}
        write_json(self.folder / "meta/stats.json", stats)
        # Last, since it is what marks a dataset.
        write_json(self.folder / INFO, self._info(numbers, len(lengths)))

    def _video(self, camera: str, episode: int) -> Path:
        return self.folder / VIDEO.format(video_key=_key(camera), **_place(episode))

    def _write(self, name: str, table: Any) -> None:
        with atomic(self.folder / name) as partial:
            parquet.write_table(table, partial)

    def _listing(self, lengths: np.ndarray) -> Any:
        rows, start = [], 0
        for episode, length in enumerate(lengths.tolist()):
            row: dict[str, Any] = {"episode_index": episode, "tasks": [self.task], "length": length}
            row |= {"dataset_from_index": start, "dataset_to_index": (start := start + length)}
            span = {"from_timestamp": 0.0, "to_timestamp": length / self.fps}
            places: dict[str, Any] = {"data": _place(0), "meta/episodes": _place(0)}
            places |= {f"videos/{_key(camera)}": _place(episode) | span for camera in self.cameras}
            rows.append(row | {f"{of}/{k}": v for of in places for k, v in places[of].items()})
        return pyarrow.Table.from_pylist(rows)

    def _tasks(self) -> Any:
        """LeRobot reads it with pandas, and expects the text to be the index."""
        kinds = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
        columns = [
            {"name": n, "field_name": n, "pandas_type": p, "numpy_type": t, "metadata": None}
            for n, (p, t) in kinds.items()
        ]
        pandas = json.dumps({"index_columns": ["task"], "columns": columns})
        return pyarrow.table({"task_index": [0], "task": [self.task]}, metadata={"pandas": pandas})

    def _colours(self, camera: str, lengths: np.ndarray) -> np.ndarray:
        """(pixels, 3, 1, 1), from 0 to 1."""
        pixels = []
        for episode in range(0, len(lengths), -(-len(lengths) // SAMPLED_VIDEOS)):
            numbers = np.linspace(0, lengths[episode] - 1, SAMPLED_FRAMES).astype(int).tolist()
            frames = video.read_frames(self._video(camera, episode), numbers)
            pixels += [frame[::4, ::4].reshape(-1, 3, 1, 1) for frame in frames]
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
            features[_key(camera)] = {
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
            "chunks_size": FILES_IN_A_CHUNK,
            "data_path": DATA,
            "video_path": VIDEO,
            "features": features,
        }


def _key(camera: str) -> str:
    return "observation.images." + camera.replace("/", "_")  # LeRobot refuses a slash


def _place(number: int) -> dict[str, Any]:
    return dict(zip(("chunk_index", "file_index"), divmod(number, FILES_IN_A_CHUNK), strict=True))


def _column(values: np.ndarray) -> Any:
    if values.ndim == 1:
        return values
    return pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _stats(values: np.ndarray) -> dict[str, Any]:
    values = values.astype(float)
    stats = {name: getattr(values, name)(axis=0) for name in ("min", "max", "mean", "std")}
    stats |= {f"q{share:02d}": np.percentile(values, share, axis=0) for share in QUANTILES}
    return {name: value.tolist() for name, value in stats.items()} | {"count": [len(values)]}
