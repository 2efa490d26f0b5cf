"""LeRobot datasets, v2.0 to v3.0, read without LeRobot.

Their metadata is often wrong, so rows are found by `episode_index`, frames by number, and every
count is checked.
"""

import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import parquet

from invar._utils.files import list_files, read_json
from invar._utils.images import read_image
from invar.data.real import video
from invar.data.real.clips import MAX_DECODED_SIDE, Clip, VideoClip, sampled_digest
from invar.data.real.video import UnreadableFileError
from invar.errors import InvarError, first_line

INFO = "meta/info.json"
VERSIONS = ("v2.0", "v2.1", "v3.0")
LOCATION_COLUMNS = ("chunk_index", "file_index")  # Some writers store these as floats.
MAX_FILES = 1_000_000
BATCH_ROWS = 16


def is_dataset(path: Path) -> bool:
    return (path / INFO).is_file()


def find_datasets(path: Path) -> list[Path]:
    """`path` itself if it is a dataset, and otherwise the datasets directly inside it."""
    if is_dataset(path):
        return [path]
    return sorted(filter(is_dataset, path.iterdir())) if path.is_dir() else []


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Report any failure to parse `path` as damage to that file."""
    try:
        yield
    except (pyarrow.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise UnreadableFileError(path, f"is damaged ({first_line(error)})") from None


class LeRobotDataset:
    """A LeRobot dataset on disk. Damaged and missing files are added to `problems` when met."""

    def __init__(self, folder: Path, problems: list[str]) -> None:
        self.folder = folder
        self.problems = problems
        self.info = read_json(folder / INFO)
        version = self.info.get("codebase_version")
        if version not in VERSIONS:
            raise InvarError(
                f"{folder} is a LeRobot dataset of version {version}, and invar reads "
                f"{', '.join(VERSIONS)}. Convert it with LeRobot, or give its videos folder."
            )
        self.is_v3 = version == "v3.0"
        with _reading(folder / INFO):
            self.fps = float(self.info["fps"])
            self.features = {name: dict(entry) for name, entry in self.info["features"].items()}
            if not self.fps > 0:
                raise ValueError("fps is not above 0")
        self.episodes = self._read_episodes()
        if (stated := self.info.get("total_episodes", 0)) > len(self.episodes):
            problems.append(
                f"{folder / INFO} counts {stated} episodes, but {len(self.episodes)} are listed"
            )

    def _read_episodes(self) -> dict[int, dict[str, Any]]:
        listing = self.folder / "meta" / ("episodes" if self.is_v3 else "episodes.jsonl")
        files = [listing] if listing.is_file() else _tables_in(listing)
        if not files:
            raise InvarError(f"{listing} is missing. Restore it, or give the videos folder alone.")
        episodes: dict[int, dict[str, Any]] = {}
        for file in files:
            with _reading(file):
                if self.is_v3:
                    names = parquet.read_schema(file).names
                    columns = [name for name in names if not name.startswith("stats")]
                    rows = parquet.read_table(file, columns=columns).to_pylist()
                else:
                    lines = file.read_text("utf-8-sig").splitlines()
                    rows = [json.loads(line) for line in lines if line.strip()]
                for row in rows:
                    episodes[int(row["episode_index"])] = row | {"length": int(row["length"])}
        return dict(sorted(episodes.items()))

    def _path(self, template: str, episode: int, key: str = "") -> Path:
        row = self.episodes[episode]
        prefix = f"videos/{key}" if key else "data"
        with _reading(self.folder / INFO):
            return self.folder / self.info[template].format(
                video_key=key,
                episode_index=episode,
                episode_chunk=episode // (self.info.get("chunks_size") or 1000),
                **{name: int(row.get(f"{prefix}/{name}") or 0) for name in LOCATION_COLUMNS},
            )

    @cached_property
    def tables(self) -> dict[int, list[Path]]:
        """The files that really hold each episode's rows, for episodes that have them all."""
        files = defaultdict(list)
        counts = Counter[int]()
        damaged = set()
        for file in _tables_in(self.folder / "data"):
            try:
                with _reading(file):
                    column = parquet.read_table(file, columns=["episode_index"])[0].to_numpy()
            except UnreadableFileError as error:
                self.problems.append(error.problem)
                damaged.add(file)
                continue
            for episode, count in zip(*np.unique(column, return_counts=True), strict=True):
                files[int(episode)].append(file)
                counts[int(episode)] += int(count)
        for episode, row in self.episodes.items():
            if counts[episode] == row["length"]:
                continue
            file = files.pop(episode, [self._path("data_path", episode)])[0]
            rows = f"has {counts[episode]} rows of episode {episode}, not {row['length']}"
            if file not in damaged:
                self.problems.append(f"{file} {rows if file.exists() else 'is missing'}")
        return {episode: files[episode] for episode in self.episodes if episode in files}

    def rows(self, episode: int, names: Sequence[str]) -> dict[str, np.ndarray]:
        """One episode's features, each (frames, width), in the order of `frame_index`."""
        files = self.tables[episode]
        columns = [*dict.fromkeys([*names, "frame_index"])]
        with _reading(files[0]):
            filters = [("episode_index", "==", episode)]
            parts = [parquet.read_table(file, columns=columns, filters=filters) for file in files]
            table = pyarrow.concat_tables(parts).sort_by("frame_index")
            return {
                name: np.array(table[name].to_pylist(), float).reshape(len(table), -1)
                for name in names
            }

    def column_names(self, feature: str) -> list[str]:
        names = self.features[feature].get("names") or []
        if isinstance(names, dict):  # v2.0 has {"motors": [...]}
            names = next(iter(names.values())) if len(names) == 1 else list(names)
        return [str(name) for name in names]

    def clips(self) -> list[Clip]:
        """A clip for each color camera in each episode whose frames are intact."""
        clips: list[Clip] = []
        tables = self.tables  # Video needs no rows, but their loss is worth reporting.
        for key, feature in self.features.items():
            camera = key.removeprefix("observation.").removeprefix("images.")
            if "depth" in key or (feature.get("info") or {}).get("video.is_depth_map"):
                continue
            if feature.get("dtype") == "video":
                clips += self._videos(key, camera)
            elif feature.get("dtype") == "image":
                for episode in tables:
                    count = self.episodes[episode]["length"]
                    clip = ParquetClip(str(episode), camera, count, self.fps, self, key, episode)
                    clips.append(clip)
        return clips

    def _videos(self, key: str, camera: str) -> Iterator[Clip]:
        stated_length = cache(video.stated_length)
        used: dict[Path, list[range]] = defaultdict(list)
        for episode, row in self.episodes.items():
            path = self._path("video_path", episode, key)
            start = round((row.get(f"videos/{key}/from_timestamp") or 0) * self.fps)
            stop = start + row["length"]
            try:
                total = stated_length(path)
                if stop > total or (total != row["length"] and not self.is_v3):
                    needed = f"episode {episode} is frames {start} to {stop - 1}"
                    raise UnreadableFileError(path, f"has {total} frames, but {needed}")
                if any(start < other.stop and other.start < stop for other in used[path]):
                    overlap = f"is listed for episode {episode} where another lies"
                    raise UnreadableFileError(path, overlap)
            except UnreadableFileError as error:
                self.problems.append(error.problem)
                continue
            used[path].append(range(start, stop))
            yield VideoClip(str(episode), camera, row["length"], self.fps, path, start)


def _tables_in(folder: Path) -> list[Path]:
    return [folder / name for name in list_files(folder, (".parquet",), MAX_FILES)]


@dataclass(frozen=True, eq=False)
class ParquetClip(Clip):
    """A clip whose pictures are embedded in the dataset's parquet files."""

    dataset: LeRobotDataset
    key: str
    episode_index: int

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        remaining = Counter(numbers)
        for number, (file, cell) in enumerate(self._cells()):
            if number in remaining:
                with _reading(file):
                    stored = cell.as_py()
                    content = stored if isinstance(stored, bytes) else stored["bytes"]
                    path = file if content else self.dataset.folder / stored["path"]
                embedded = io.BytesIO(content) if content else None
                picture = read_image(path, MAX_DECODED_SIDE, embedded)
                yield from [np.asarray(picture)] * remaining.pop(number)
            if not remaining:
                return

    def _cells(self) -> Iterator[tuple[Path, Any]]:
        for file in self.dataset.tables[self.episode_index]:
            with _reading(file), parquet.ParquetFile(file, buffer_size=2**20) as table:
                for group in range(table.num_row_groups):
                    episodes = table.read_row_group(group, ["episode_index"])[0].to_numpy()
                    is_episode = episodes == self.episode_index
                    if is_episode.any():
                        batches = table.iter_batches(BATCH_ROWS, [group], [self.key])
                        cells = ((file, cell) for batch in batches for cell in batch[0])
                        yield from compress(cells, is_episode)

    def digest(self) -> str:
        files = self.dataset.tables[self.episode_index]
        return f"{sampled_digest(files, self.episode_index)}-{self.camera}"
