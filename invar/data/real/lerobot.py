"""LeRobot datasets, v2.0 to v3.0, read without LeRobot.

Their metadata is often wrong, so rows are found by `episode_index`, frames by number, and every
count is checked.
"""

import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import parquet

from invar._utils.files import list_files, read_json
from invar._utils.images import StoredFormat, read_image, stored_format
from invar._utils.progress import console
from invar.data.real import video
from invar.data.real.clips import MAX_DECODED_SIDE, Clip, VideoClip, content_digest, ends_digest
from invar.data.real.names import short_name, spelling_key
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
            stated = int(self.info.get("total_episodes") or 0)
            if not 0 < self.fps < np.inf:
                raise ValueError("fps is not a number above 0")
        self.episodes = self._read_episodes()
        self.names_pictures = cache(self._names_pictures)
        self._read_table = lru_cache(maxsize=2)(_read_sorted)
        if stated > len(self.episodes):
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
                    table = parquet.read_table(file, columns=columns)
                    rows = table.rename_columns(list(map(_column_key, columns))).to_pylist()
                else:
                    lines = file.read_text("utf-8-sig").splitlines()
                    rows = [json.loads(line) for line in lines if line.strip()]
                for row in rows:
                    episodes[int(row["episode_index"])] = row | {"length": int(row["length"])}
        return dict(sorted(episodes.items()))

    def _path(self, episode: int, key: str = "") -> Path:
        """An episode's table, or its video of `key`: where the template says, or else as listed."""
        row = self.episodes[episode]
        prefix = f"videos/{spelling_key(key)}" if key else "data"
        path = self.folder / f"{key or 'data'} of episode {episode}"
        with _reading(self.folder / "meta"):
            location = {name: int(row.get(f"{prefix}/{name}") or 0) for name in LOCATION_COLUMNS}
        with suppress(LookupError, AttributeError, TypeError, ValueError):
            path = self.folder / self.info["video_path" if key else "data_path"].format(
                video_key=key,
                episode_index=episode,
                episode_chunk=episode // (self.info.get("chunks_size") or 1000),
                **location,
            )
        if not key or path.is_file():
            return path
        numbers = tuple(location.values()) if self.is_v3 else (episode,)
        listed = self._listed_videos.get((spelling_key(key), numbers), [])
        return listed[0] if len(listed) == 1 else path

    @cached_property
    def _listed_videos(self) -> dict[tuple[str, tuple[int, ...]], list[Path]]:
        """Each video, by every name in its path and the last numbers in the rest of that path."""
        videos = defaultdict(list)
        for name in list_files(self.folder, video.SUFFIXES, MAX_FILES):
            parts = re.split(r"/|(?<=\w)[_-](?=episode)", name.rpartition(".")[0])
            for index, part in enumerate(parts):
                numbers = re.findall(r"\d+", "/".join(parts[:index] + parts[index + 1 :]))
                last = tuple(map(int, numbers[-2 if self.is_v3 else -1 :]))
                videos[spelling_key(part), last].append(self.folder / name)
        return videos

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
            file = files.pop(episode, [self._path(episode)])[0]
            rows = f"has {counts[episode]} rows of episode {episode}, not {row['length']}"
            if file not in damaged:
                self.problems.append(f"{file} {rows if file.exists() else 'is missing'}")
        return {episode: files[episode] for episode in self.episodes if episode in files}

    def _names_pictures(self, key: str) -> bool:
        """Whether the tables only name a camera's picture files, and do not embed them."""
        first = ParquetClip("", "", 1, self.fps, self, key, next(iter(self.tables)))
        return any(content is None for _, content in first.pictures([0]))

    def rows(self, episode: int, names: Sequence[str]) -> dict[str, np.ndarray]:
        """One episode's features, each (frames, width), in the order of `frame_index`."""
        files = self.tables[episode]
        columns = tuple(dict.fromkeys([*names, "episode_index", "frame_index"]))
        with _reading(files[0]):
            parts = []
            for file in files:
                whole, episodes = self._read_table(file, columns)
                start, stop = episodes.searchsorted([episode, episode + 1])
                parts.append(whole[start:stop])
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
            camera = short_name(key)
            found: list[Clip] = []
            is_depth = _is_flagged_as_depth(feature)
            if feature.get("dtype") == "video" and not is_depth:
                found = self._videos(key, camera)
            elif feature.get("dtype") == "image" and not is_depth:
                for episode in tables:
                    count = self.episodes[episode]["length"]
                    found.append(
                        ParquetClip(str(episode), camera, count, self.fps, self, key, episode)
                    )
            elif key.startswith("observation.images.") and not is_depth:
                self.problems.append(f"{self.folder / INFO} gives {key} no dtype of video or image")
            if is_depth or (found and found[0].count and found[0].stored.is_depth):
                console.print(f"Skipping {key} in {self.folder}: it holds depth maps.")
            else:
                clips += found
        return clips

    def _videos(self, key: str, camera: str) -> list[Clip]:
        stated_length = cache(video.stated_length)
        column = f"videos/{spelling_key(key)}/from_timestamp"
        paths = {episode: self._path(episode, key) for episode in self.episodes}
        starts = {n: round((row.get(column) or 0) * self.fps) for n, row in self.episodes.items()}
        firsts = {(paths[episode], start) for episode, start in starts.items()}
        used: dict[Path, int] = {}  # where each file's last episode so far ends
        clips: dict[int, Clip] = {}
        for episode in sorted(starts, key=starts.__getitem__):
            path = paths[episode]
            start = starts[episode]
            stop = start + self.episodes[episode]["length"]
            try:
                total = stated_length(path)
                if stop > total + 1 or (stop < total - 1 and not self.is_v3):
                    needed = f"episode {episode} is frames {start} to {stop - 1}"
                    raise UnreadableFileError(path, f"has {total} frames, but {needed}")
                if start < used.get(path, 0):
                    overlap = f"is listed for episode {episode} where another lies"
                    raise UnreadableFileError(path, overlap)
            except UnreadableFileError as error:
                self.problems.append(error.problem)
                continue
            if stop > total or (stop - 1 > start and (path, stop - 1) in firsts):
                stop -= 1
                self.problems.append(
                    f"{self.folder} has videos of {key} that lack their last frame"
                )
            used[path] = stop
            clips[episode] = VideoClip(str(episode), camera, stop - start, self.fps, path, start)
        return [clips[episode] for episode in sorted(clips)]


def _is_flagged_as_depth(feature: dict[str, Any]) -> bool:
    places = [feature, *(value for value in feature.values() if isinstance(value, dict))]
    return any(place.get("is_depth_map") or place.get("video.is_depth_map") for place in places)


def _column_key(column: str) -> str:
    """The name of a column of v3's episodes, with its camera in one spelling."""
    return re.sub(r"(?<=^videos/).+(?=/)", lambda camera: spelling_key(camera[0]), column)


def _read_sorted(file: Path, columns: tuple[str, ...]) -> tuple[pyarrow.Table, np.ndarray]:
    """A table in the order of its episodes, and each row's. One file may hold thousands."""
    table = parquet.read_table(file, columns=list(columns)).sort_by("episode_index")
    return table, table["episode_index"].to_numpy()


def _tables_in(folder: Path) -> list[Path]:
    return [folder / name for name in list_files(folder, (".parquet",), MAX_FILES)]


@dataclass(frozen=True, eq=False)
class ParquetClip(Clip):
    """A clip whose pictures are embedded in the dataset's parquet files."""

    dataset: LeRobotDataset
    key: str
    episode_index: int

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        for path, content in self.pictures(numbers):
            yield np.asarray(read_image(path, MAX_DECODED_SIDE, content))

    @cached_property
    def stored(self) -> StoredFormat:
        return stored_format(*next(self.pictures([0])))

    def pictures(self, numbers: Sequence[int]) -> Iterator[tuple[Path, io.BytesIO | None]]:
        remaining = Counter(numbers)
        for number, (file, cell) in enumerate(self._cells()):
            if number in remaining:
                with _reading(file):
                    stored = cell.as_py()
                    content = stored if isinstance(stored, bytes) else stored["bytes"]
                    path = file if content else self.dataset.folder / stored["path"]
                yield from [(path, io.BytesIO(content) if content else None)] * remaining.pop(
                    number
                )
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
        if self.dataset.names_pictures(self.key):
            files = [*files, *(path for path, _ in self.pictures(range(self.count)))]
        return f"{content_digest(files, self.episode_index)}-{self.camera}"

    def earlier_digest(self) -> str:
        files = self.dataset.tables[self.episode_index]
        return f"{ends_digest(files, self.episode_index)}-{self.camera}"
