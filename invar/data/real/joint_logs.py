"""Joint logs, which hold an arm's commands and measured positions: LeRobot, CSV or npz."""

import hashlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from invar._utils.files import list_files, natural_order
from invar.data.real import lerobot, tables
from invar.data.real.recording import format_problems, warn_of_problems
from invar.errors import InvarError

SUFFIXES = (".npz", ".csv", ".tsv")
MAX_FILES = 100_000
MAX_ROWS = 10_000_000
MIN_ROWS = 3
STEP_LIMITS_S = (1e-4, 1.0)
TIME_COLUMN = re.compile(r"(?:t|time|timestamp)(?:[\W_]+(?P<unit>s|sec|ms|us|ns)\W*)?", re.I)
SECONDS_PER_UNIT = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9}
COMMAND = "command|cmd|action|target|ctrl"
POSITION = r"position|observation\.state|state|qpos|pos"
NOT_POSITIONS = re.compile(r"(?<![a-z])(vel|velocity|speed|torque|effort|delta)(?![a-z])", re.I)
LEROBOT_FEATURES = ("action", "observation.state")
NPZ_KEYS = ("time_s", "command", "position")
CSV_LAYOUT = "Give it the columns time_s, then command_JOINT and position_JOINT for each joint."


@dataclass(frozen=True, eq=False)
class Motion:
    """One episode of a joint log. In each row, the position is read before the command is sent."""

    name: str
    times: np.ndarray  # (T,) seconds, from 0
    command: np.ndarray  # (T, joints)
    position: np.ndarray
    joints: tuple[str, ...] = ()  # empty where the file does not name them

    def rows(self, start: int, stop: int) -> "Motion":
        rows = slice(start, stop)
        times = self.times[rows] - self.times[start]
        return Motion(self.name, times, self.command[rows], self.position[rows], self.joints)


@dataclass(frozen=True)
class MotionLog:
    """The motions of a joint log, and the problems of files that were skipped."""

    path: Path
    motions: list[Motion]
    problems: list[str]

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for motion in self.motions:
            digest.update(
                np.column_stack([motion.times, motion.command, motion.position]).tobytes()
            )
        return digest.hexdigest()[:16]


def open_log(path: Path) -> MotionLog:
    """Open the intact part of a LeRobot dataset, a file, or a folder of files."""
    if not path.exists():
        raise InvarError(f"{path} does not exist. Check the path.")
    motions = []
    rows = 0
    problems: list[str] = []
    for motion in _find_motions(path, problems):
        motions.append(motion)
        rows += len(motion.times)
        if rows > MAX_ROWS:
            raise InvarError(f"{path} holds over {MAX_ROWS} rows. Give a part of it.")
    if not motions:
        raise InvarError(
            f"{path} holds no motion that can be read.{format_problems(problems)}"
            "\nGive --recording a "
            "LeRobot dataset, or .npz or .csv files of joint commands and positions."
        )
    warn_of_problems(path, problems)
    return MotionLog(path, motions, problems)


def _find_motions(path: Path, problems: list[str]) -> Iterator[Motion]:
    datasets = lerobot.find_datasets(path)
    if not datasets:
        yield from _from_files(path, problems)
    for folder in datasets:
        for motion in _from_dataset(folder, problems):
            yield motion if folder == path else replace(motion, name=f"{folder.name} {motion.name}")


def _from_dataset(folder: Path, problems: list[str]) -> Iterator[Motion]:
    dataset = lerobot.LeRobotDataset(folder, problems)
    for feature in LEROBOT_FEATURES:
        if feature not in dataset.features:
            raise InvarError(f"{folder} has no '{feature}'. Replay needs actions and states.")
    actions, states = (
        [name.removesuffix(".pos") for name in dataset.column_names(feature)]
        for feature in LEROBOT_FEATURES
    )
    if any(map(NOT_POSITIONS.search, actions)):
        raise InvarError(
            f"The actions of {folder} ({', '.join(actions)}) are not joint positions. Replay "
            "needs a recording of an arm under position control."
        )
    by_name = bool(actions) and set(actions) <= set(states)
    columns = [states.index(name) for name in actions] if by_name else slice(None)
    for episode in dataset.tables:
        try:
            command, position = dataset.rows(episode, LEROBOT_FEATURES).values()
            times = np.arange(len(command)) / dataset.fps
            position = position[:, columns]
            yield _valid_motion(f"episode {episode}", times, command, position, states and actions)
        except InvarError as error:
            problems.append(str(error))


def _from_files(path: Path, problems: list[str]) -> Iterator[Motion]:
    names = [path.name] if path.is_file() else list_files(path, SUFFIXES, MAX_FILES)
    for name in sorted(names, key=natural_order):
        file = path if path.is_file() else path / name
        try:
            yield from (_from_npz if file.suffix.lower() == ".npz" else _from_csv)(file, name)
        except InvarError as error:
            if path.is_file():
                raise
            problems.append(str(error))


def _from_npz(path: Path, name: str) -> Iterator[Motion]:
    arrays = tables.read_numpy(path)
    if not isinstance(arrays, dict) or not all(
        key in arrays and arrays[key].dtype.kind in "fiu" for key in NPZ_KEYS
    ):
        raise InvarError(f"{path} does not hold {', '.join(NPZ_KEYS)}. Save those, as numbers.")
    times, command, position = (arrays[key].astype(float) for key in NPZ_KEYS)
    yield _valid_motion(name, times, command, position, [])


def _from_csv(path: Path, name: str) -> Iterator[Motion]:
    table = tables.read_table(path, CSV_LAYOUT)
    clock = next(filter(None, map(TIME_COLUMN.fullmatch, table.header)), None)
    commands = _joint_columns(table.header, COMMAND)
    positions = _joint_columns(table.header, POSITION, excluded=commands.values())
    joints = [joint for joint in commands if joint in positions]
    if not (clock and joints):
        raise InvarError(f"{path} lacks a time, commands or positions. {CSV_LAYOUT}")
    unit = SECONDS_PER_UNIT.get((clock["unit"] or "").lower(), 1)
    times = table.numbers([table.header.index(clock.string)])[:, 0] * unit
    command = table.numbers([commands[joint] for joint in joints])
    position = table.numbers([positions[joint] for joint in joints])
    names = [] if all(joint.isdecimal() for joint in joints) else joints
    labels = table.episodes()
    if labels is None or not len(labels):
        yield _valid_motion(name, times, command, position, names)
        return
    for rows in tables.rows_by_episode(labels):
        episode = f"{name} episode {labels[rows[0]]}"
        yield _valid_motion(episode, times[rows], command[rows], position[rows], names)


def _joint_columns(header: list[str], words: str, excluded: Collection[int] = ()) -> dict[str, int]:
    """Each joint's column, from names such as command_elbow, elbow.cmd or command[2]."""
    pattern = re.compile(rf"(?:{words})[\W_]*(.+?)(?:\.pos|\])?|(.+?)[\W_]+(?:{words})", re.I)
    matches = enumerate(map(pattern.fullmatch, header))
    return {match[1] or match[2]: i for i, match in matches if match and i not in excluded}


def _valid_motion(
    name: str, times: np.ndarray, command: np.ndarray, position: np.ndarray, joints: list[str]
) -> Motion:
    if command.ndim != 2 or command.shape != position.shape or times.shape != command.shape[:1]:
        raise InvarError(
            f"{name} has times {times.shape}, commands {command.shape} and positions "
            f"{position.shape}. Give (steps,), and (steps, joints) twice."
        )
    if len(times) < MIN_ROWS:
        raise InvarError(f"{name} has {len(times)} rows. A motion needs {MIN_ROWS} or more.")
    bad_rows, _ = np.nonzero(~np.isfinite(np.column_stack([times, command, position])))
    if len(bad_rows):
        raise InvarError(f"{name} has NaN or infinite values, first in row {bad_rows[0]}. Fix it.")
    steps = np.diff(times)
    if (steps < 0).any():
        raise InvarError(
            f"The time in {name} runs backwards at row {np.argmax(steps < 0) + 1}. Give each "
            "motion a file of its own, or add an `episode` column."
        )
    period = np.median(steps)
    if not STEP_LIMITS_S[0] <= period <= STEP_LIMITS_S[1]:
        raise InvarError(f"The rows of {name} are {period:g} s apart. Give its times in seconds.")
    named = tuple(joints) if len(joints) == command.shape[1] else ()
    return Motion(name, times - times[0], command, position, named)
