"""Demonstrations in HDF5: robomimic's one file, and ACT's file for each episode.

A file is only ever data. Links and datasets that point into other files are refused, and
attributes are read as text or JSON.
"""

import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from invar._utils.files import natural_order
from invar._utils.images import read_image
from invar.data.real.clips import Clip, content_digest
from invar.data.real.demonstrations import Demonstrations, hdf5_files
from invar.data.real.video import DEFAULT_FPS, MAX_SIDE, UnreadableFileError
from invar.errors import InvarError, first_line

MAX_EPISODES = 1_000_000
MAX_STEPS = 1_000_000  # of an episode
MAX_VALUES = 50_000_000  # of one column of an episode
MAX_PICTURE_BYTES = 50_000_000
MAX_ENTRIES = 1000  # of an episode, whose groups may form a loop
MAX_TEXT = 50_000_000
ROBOSUITE_TYPE = 1  # robomimic's EnvType
ROBOSUITE_PROPRIOCEPTION = r"obs/robot\d+_(\w+_)?(eef_pos|eef_quat|gripper_qpos)"
RATE_ATTRIBUTES = ("fps", "hz", "control_freq")
PICTURE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")


@contextmanager
def _open(path: Path) -> Iterator[h5py.File]:
    """Open a file to read, and report any failure to parse it as damage."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise UnreadableFileError(path, f"is damaged ({first_line(error)})") from None


def _child(group: h5py.Group, path: str) -> Any:
    """The group or dataset at `path`, reached without leaving the file."""
    node = group
    for name in filter(None, path.split("/")):
        link = node.get(name, getlink=True)
        if link is None:
            raise KeyError(f"it has no {node.name.rstrip('/')}/{name}")
        # A soft link may lead through an external one.
        node = node[name] if isinstance(link, h5py.HardLink) else None
        if node is None or (isinstance(node, h5py.Dataset) and (node.is_virtual or node.external)):
            raise InvarError(
                f"In {group.file.filename}, '{path}' is a link to data that is stored elsewhere, "
                "which invar does not follow. Save a copy that holds the data itself."
            )
    return node


def _datasets(episode: h5py.Group) -> dict[str, h5py.Dataset]:
    """An episode's datasets by their paths in it, without robomimic's shifted copies."""
    datasets = {}
    paths = list(episode)
    for path in paths:
        if len(paths) > MAX_ENTRIES:
            raise ValueError(f"{episode.name} has over {MAX_ENTRIES} entries")
        if path == "next_obs":
            continue
        node = _child(episode, path)
        if isinstance(node, h5py.Group):
            paths += [f"{path}/{name}" for name in node]
        elif isinstance(node, h5py.Dataset) and node.shape and node.size:
            datasets[path] = node
    return datasets


def _text(node: h5py.Group, attribute: str) -> str | None:
    value = node.attrs.get(attribute)
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str) and len(value) > MAX_TEXT:
        raise ValueError(f"its {attribute} is over {MAX_TEXT // 10**6} MB")
    return value if isinstance(value, str) else None


def _rate(*values: Any) -> float | None:
    """The first of these values that is a rate in Hz."""
    for value in values:
        with suppress(TypeError, ValueError):
            if 0 < float(value) < math.inf:
                return float(value)
    return None


def _is_color(dataset: h5py.Dataset) -> bool:
    """Whether each row is a color frame: an array of pixels, or the bytes of a JPEG or PNG."""
    if dataset.ndim == 4:
        return dataset.dtype == np.uint8 and (dataset.shape[3] in (3, 4) or dataset.shape[1] == 3)
    holds_bytes = dataset.dtype.kind in "OS" if dataset.ndim == 1 else dataset.dtype == np.uint8
    if dataset.ndim > 2 or not holds_bytes or dataset.nbytes > len(dataset) * MAX_PICTURE_BYTES:
        return False
    return bytes(dataset[0]).startswith(PICTURE_SIGNATURES)


class _Location(NamedTuple):
    file: Path
    group: str


@dataclass(frozen=True, eq=False)
class Hdf5Clip(Clip):
    """A clip in an HDF5 dataset, which is read a frame at a time."""

    path: Path
    dataset: str
    bottom_up: bool = False  # as OpenGL returns rows
    bgr: bool = False

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        with _open(self.path) as file:
            dataset = _child(file, self.dataset)
            if dataset.ndim == 4 and max(dataset.shape[1:]) > MAX_SIDE:
                raise UnreadableFileError(self.path, f"has frames of over {MAX_SIDE} px a side")
            for number in numbers:
                frame = dataset[number]
                if dataset.ndim < 4:
                    frame = np.asarray(read_image(self.path, MAX_SIDE, io.BytesIO(bytes(frame))))
                    frame = frame[..., ::-1] if self.bgr else frame
                elif frame.shape[2] not in (3, 4):
                    frame = np.moveaxis(frame, 0, 2)
                yield np.ascontiguousarray(frame[:: -1 if self.bottom_up else 1, :, :3])

    def digest(self) -> str:
        return f"{content_digest([self.path])}-{self.dataset}"


class Hdf5Demonstrations(Demonstrations):
    """Episodes that are each a group of datasets, with a row for every step."""

    bottom_up = False

    def __init__(self, path: Path, locations: dict[str, _Location], problems: list[str]) -> None:
        if not locations:
            raise InvarError(f"{path} holds no episodes. {' '.join(problems)}".strip())
        self.path = path
        self.problems = problems
        self.names = sorted(locations, key=natural_order)
        self._locations = [locations[name] for name in self.names]
        self.columns = {}
        self._images: dict[str, str] = {}
        with self._episode(0) as episode:
            for name, dataset in _datasets(episode).items():
                self._add_dataset(name, dataset)
        self.cameras = sorted(self._images, key=natural_order)

    def _add_dataset(self, name: str, dataset: h5py.Dataset) -> None:
        camera = re.sub(r"_(image|rgb)$", "", name.rpartition("/")[2])
        if _is_color(dataset) and "depth" not in name.split("/")[-2:-1]:
            self._images[name if camera in self._images else camera] = name
        elif dataset.ndim == 4 and dataset.shape[3] == 3:
            self.problems.append(f"{self.path}: '{name}' holds {dataset.dtype}, not uint8 pixels")
        elif dataset.dtype.kind in "fiub" and name != "compress_len":
            self.columns[name] = math.prod(dataset.shape[1:])

    @contextmanager
    def _episode(self, number: int) -> Iterator[h5py.Group]:
        location = self._locations[number]
        with _open(location.file) as file:
            yield _child(file, location.group)

    def read(self, number: int, columns: Sequence[str]) -> dict[str, np.ndarray]:
        values = {}
        with self._episode(number) as episode:
            for name in columns:
                dataset = _child(episode, name)
                if len(dataset) > MAX_STEPS or dataset.size > MAX_VALUES:
                    raise InvarError(
                        f"In {self.path}, {dataset.name} has the shape {dataset.shape}. An episode "
                        f"may have {MAX_STEPS} steps, and {MAX_VALUES} numbers in a column."
                    )
                if (width := math.prod(dataset.shape[1:])) != self.columns[name]:
                    raise ValueError(
                        f"{dataset.name} is {width} wide, and {self.columns[name]} in "
                        f"{self.names[0]}"
                    )
                values[name] = np.asarray(dataset, float).reshape(len(dataset), width)
        return values

    def clips(self, number: int) -> dict[str, Clip]:
        clips: dict[str, Clip] = {}
        file = self._locations[number].file
        with self._episode(number) as episode:
            # ACT's recorder hands RGB to OpenCV's JPEG encoder, which takes it for BGR.
            bgr = "compress_len" in episode and _text(episode, "channel_order") != "rgb"
            for camera, name in self._images.items():
                try:
                    dataset = _child(episode, name)
                except KeyError:
                    self.problems.append(f"{file}: {self.names[number]} has no '{name}'")
                    continue
                if len(dataset) > MAX_STEPS:
                    raise ValueError(f"{dataset.name} has over {MAX_STEPS} frames")
                fps = self.hz or self.USUAL_HZ or DEFAULT_FPS
                header = (self.names[number], camera, len(dataset), fps)
                clips[camera] = Hdf5Clip(*header, file, dataset.name, self.bottom_up, bgr)
        return clips

    def model_xml(self, number: int) -> str | None:
        with self._episode(number) as episode:
            return _text(episode, "model_file") or None

    def files(self) -> list[Path]:
        return list(dict.fromkeys(location.file for location in self._locations))


class RobomimicDemonstrations(Hdf5Demonstrations):
    """A robomimic file, or one from robosuite's recorder: `data/demo_N`, with flattened states."""

    KIND = "robomimic"
    ACTION = "actions"

    def __init__(self, path: Path) -> None:
        with _open(path) as file:
            data = _child(file, "data")
            if len(data) > MAX_EPISODES:
                raise InvarError(f"{path} has over {MAX_EPISODES} episodes. Split it.")
            locations = {name: _Location(path, f"data/{name}") for name in data}
            self.bottom_up = _text(data, "macros_image_convention") == "opengl"
            self._read_env_args(data)
        super().__init__(path, locations, [])

    def _read_env_args(self, data: h5py.Group) -> None:
        args = json.loads(_text(data, "env_args") or "{}")
        if not args and (info := _text(data, "env_info")):  # robosuite's own recorder
            args = {"env_name": _text(data, "env"), "env_kwargs": json.loads(info)}
        if not (isinstance(args, dict) and isinstance(args.get("env_kwargs", {}), dict)):
            raise ValueError("its env_args is not a JSON object with env_name and env_kwargs")
        options = {k: v for k, v in args.get("env_kwargs", {}).items() if k != "env_name"}
        self.hz = _rate(options.get("control_freq"), *map(data.attrs.get, RATE_ATTRIBUTES))
        if args.get("env_name") and args.get("type", ROBOSUITE_TYPE) == ROBOSUITE_TYPE:
            self.env_args = {"env_name": str(args["env_name"]), "env_kwargs": options}
            self.hz = self.hz or 20.0  # robosuite's default

    def default_proprioception(self) -> list[str]:
        return sorted(name for name in self.columns if re.fullmatch(ROBOSUITE_PROPRIOCEPTION, name))

    def state_candidates(self) -> list[str]:
        return ["states"] if "states" in self.columns else super().state_candidates()


class ActDemonstrations(Hdf5Demonstrations):
    """ACT's episode_N.hdf5 files: `action`, `observations/qpos` and `observations/images`."""

    KIND = "ACT"
    ACTION = "action"
    USUAL_HZ = 50.0

    def __init__(self, path: Path, files: list[Path], problems: list[str]) -> None:
        super().__init__(path, {file.stem: _Location(file, "") for file in files}, problems)
        with self._episode(0) as episode:
            self.hz = _rate(*map(episode.attrs.get, RATE_ATTRIBUTES))

    def default_proprioception(self) -> list[str]:
        return [name for name in self.columns if name in ("observations/qpos", "qpos")][:1]


def open_hdf5(path: Path, files: list[Path]) -> Hdf5Demonstrations:
    """Open `files`, which are those of `path`, in the layout that their contents show."""
    robomimic = []
    episodes = []
    problems = []
    for name in sorted(files):
        try:
            with _open(name) as file:
                entries = set(file)
        except UnreadableFileError as error:
            if len(files) == 1:
                raise
            problems.append(error.problem)
            continue
        if entries & {"observations", "action"}:
            episodes.append(name)
        elif "data" in entries:
            robomimic.append(name)
        else:
            problems.append(f"{name} has neither robomimic's 'data' nor ACT's 'observations'.")
    if robomimic and len(files) > 1:
        raise InvarError(
            f"{path} holds {len(files)} HDF5 files, and {robomimic[0].name} is a whole robomimic "
            "dataset. Give the path of one file."
        )
    if robomimic:
        return RobomimicDemonstrations(robomimic[0])
    return ActDemonstrations(path, episodes, problems)


def find_clips(path: Path, problems: list[str]) -> list[Clip]:
    """The clips of an HDF5 file, or of a folder of them. What is skipped goes to `problems`."""
    demos = open_hdf5(path, hdf5_files(path))
    clips = [clip for number in range(len(demos)) for clip in demos.clips(number).values()]
    problems += demos.problems
    return clips
