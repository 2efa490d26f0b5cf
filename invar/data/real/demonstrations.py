"""One interface to users' demonstrations: robomimic HDF5, ACT-style HDF5 and LeRobot datasets.

Opening reads only names and shapes. Numbers and frames are read an episode at a time.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from invar.data.real.clips import Clip, content_digest
from invar.errors import InvarError, require_extras, suggest

HDF5_SUFFIXES = (".hdf5", ".h5", ".hdf")
PROPRIOCEPTION = "observation.state"  # LeRobot's name, which stands for each format's own.


class Demonstrations(ABC):
    """Episodes of numeric columns, with camera frames and a MuJoCo model where they were stored."""

    KIND: ClassVar[str]
    """The format's name, for messages."""
    ACTION: ClassVar[str]
    """The column in which the format keeps actions."""
    USUAL_HZ: ClassVar[float | None] = None
    """The control rate of the format's own recorder, if the format stores none."""

    path: Path
    names: list[str]
    """The episodes' names. Methods take an index into this list."""
    columns: dict[str, int]
    """The width of each numeric column."""
    cameras: list[str]
    """The cameras whose color frames are stored."""
    hz: float | None = None
    env_args: dict[str, Any] | None = None
    """robomimic's description of the environment, if that is one of robosuite's."""
    problems: list[str]
    """What has been skipped so far, and why."""

    def __len__(self) -> int:
        return len(self.names)

    @abstractmethod
    def read(self, number: int, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """An episode's values of these columns, each (steps, width)."""

    @abstractmethod
    def clips(self, number: int) -> dict[str, Clip]:
        """An episode's intact clips, by camera."""

    @abstractmethod
    def files(self) -> list[Path]:
        """The files that hold the columns and the metadata."""

    def model_xml(self, number: int) -> str | None:
        """The MJCF that an episode was recorded in, if it is stored."""
        return None

    def default_proprioception(self) -> list[str]:
        """The columns in which the format keeps the robot's own state, if they are present."""
        return [PROPRIOCEPTION] if PROPRIOCEPTION in self.columns else []

    def state_candidates(self) -> list[str]:
        """The columns whose names say that they may hold the simulator's state."""
        return [name for name in self.columns if re.search(r"(states?|qpos)$", name.lower())]

    def find_column(self, name: str, flag: str) -> str:
        """The column that has this name, or the only one whose last part does."""
        if name in self.columns:
            return name
        matches = [column for column in self.columns if last_part(column) == name]
        if len(matches) == 1:
            return matches[0]
        raise InvarError(
            f"{self.path} has no column of numbers named '{name}'. Name one with {flag}. "
            f"{suggest(name, self.columns)}"
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all of `files`, which stays the same when they move."""
        return content_digest(self.files())


def last_part(column: str) -> str:
    """A column's name without its groups: robot0_eef_pos for obs/robot0_eef_pos."""
    return re.split(r"[/.]", column)[-1]


def hdf5_files(path: Path) -> list[Path]:
    """`path` itself if it is an HDF5 file, and otherwise those directly inside it."""
    files = list(path.iterdir()) if path.is_dir() else [path]
    return [
        file
        for file in files
        if file.suffix.lower() in HDF5_SUFFIXES and not file.name.startswith(".") and file.is_file()
    ]


def open_demonstrations(path: Path) -> Demonstrations:
    """Open a robomimic file, ACT-style episode files, or a LeRobot dataset."""
    path = path.expanduser()
    if not path.exists():
        raise InvarError(f"{path} does not exist. Check the path.")
    if (path / "meta/info.json").is_file():
        require_extras("eval")
        return LeRobotDemonstrations(path)
    if files := hdf5_files(path):
        from invar.data.real.hdf5 import open_hdf5

        return open_hdf5(path, files)
    raise InvarError(
        f"{path} is not a robomimic .hdf5 file, a folder of ACT's episode_N.hdf5 files or a "
        "LeRobot dataset. Check the path."
    )


class LeRobotDemonstrations(Demonstrations):
    """The episodes of a LeRobot dataset that have all of their rows."""

    KIND = "LeRobot"
    ACTION = "action"

    def __init__(self, path: Path) -> None:
        from invar.data.real.lerobot import LeRobotDataset

        self.path = path
        self.problems = []
        self._dataset = LeRobotDataset(path, self.problems)
        self._episodes = list(self._dataset.tables)
        self.names = list(map(str, self._episodes))
        self.hz = self._dataset.fps
        self.columns = {
            name: int(np.prod(feature.get("shape") or 1))
            for name, feature in self._dataset.features.items()
            if re.match(r"float|u?int", str(feature.get("dtype"))) and not name.endswith("index")
        }
        self._clips: dict[str, dict[str, Clip]] = {}
        for clip in self._dataset.clips():
            self._clips.setdefault(clip.episode, {})[clip.camera] = clip
        self.cameras = sorted({camera for clips in self._clips.values() for camera in clips})

    def read(self, number: int, columns: Sequence[str]) -> dict[str, np.ndarray]:
        return self._dataset.rows(self._episodes[number], columns)

    def clips(self, number: int) -> dict[str, Clip]:
        return self._clips.get(self.names[number], {})

    def files(self) -> list[Path]:
        tables = {file for files in self._dataset.tables.values() for file in files}
        return [self.path / "meta/info.json", *sorted(tables)]
