"""Joint logs, which hold an arm's commands and measured positions: LeRobot, CSV or npz."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from invar._utils.files import list_files, natural_order
from invar._utils.progress import console
from invar.data.real import columns, lerobot, tables
from invar.data.real.recording import format_problems, warn_of_problems
from invar.errors import InvarError

SUFFIXES = (".npz", ".csv", ".tsv")
MAX_FILES = 100_000
MAX_ROWS = 10_000_000
MIN_ROWS = 3
MIN_STEP_S = 1e-4
MAX_STEP_S = 0.99  # Rows that are 1 apart are counted, or are in milliseconds.
MAX_UNSTATED_STEP_S = 0.25  # where the time's column does not state its unit
JOINT_UNITS = columns.ANGLES | columns.LENGTHS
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
    in_si: tuple[bool, ...] = ()  # which joints stated their unit, and are converted already

    def rows(self, start: int, stop: int) -> "Motion":
        rows = slice(start, stop)
        times = self.times[rows] - self.times[start]
        return replace(self, times=times, command=self.command[rows], position=self.position[rows])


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
    if any(columns.OTHER_QUANTITY.search(columns.words(name)) for name in actions):
        raise InvarError(
            f"The actions of {folder} ({', '.join(actions)}) are not joint positions. Replay "
            "needs a recording of an arm under position control."
        )
    found = columns.match_names(states, {name: index for index, name in enumerate(actions)})
    by_name = bool(actions) and len(found) == len(actions)
    order = [found[index] for index in range(len(actions))] if by_name else slice(None)
    for episode in dataset.tables:
        try:
            command, position = dataset.rows(episode, LEROBOT_FEATURES).values()
            times = np.arange(len(command)) / dataset.fps
            position = position[:, order]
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
    names = tables.pop_column_names(arrays, np.atleast_1d(command).shape[-1])
    yield _valid_motion(name, times, command, position, names)


def _from_csv(path: Path, name: str) -> Iterator[Motion]:
    table = tables.read_table(path, CSV_LAYOUT)
    header = {i: table.header[i] for i in table.numeric if table.header}
    clocks = [i for i, label in header.items() if columns.TIME.fullmatch(columns.words(label))]
    clocks = [i for i in clocks if columns.stated_unit(header[i], columns.TIMES)] or clocks
    commands = _joint_columns(path, header, columns.COMMAND)
    positions = _joint_columns(path, header, columns.POSITION)
    joints = [joint for joint in commands if joint in positions]
    found = {"time": clocks, "commands": commands, "positions of the commanded joints": joints}
    if missing := [what for what, present in found.items() if not present]:
        raise InvarError(f"{path} has no named column of numbers for {missing[0]}. {CSV_LAYOUT}")
    is_numbered = all(joint.isdecimal() for joint in joints)
    joints = [joints[i] for i in columns.in_numbered_order(joints)] if is_numbered else joints
    chosen = [side[joint] for side in (commands, positions) for joint in joints] + clocks
    rows = table.read(chosen, table.episode_columns)
    units = [
        columns.stated_unit(header[column], columns.TIMES if column in clocks else JOINT_UNITS)
        for column in chosen
    ]
    values = rows.numbers * [unit or 1 for unit in units]
    command, position, times = np.split(values, [len(joints), 2 * len(joints)], axis=1)
    if np.ptp(times, axis=0).max() > 1.1 * np.ptp(times, axis=0).min():
        raise InvarError(f"The columns of time in {path} disagree. Keep one.")
    sent, reached = np.array(units[: 2 * len(joints)], bool).reshape(2, -1)
    if (sent != reached).any():
        raise InvarError(f"In {path}, state the unit of both a command and its position.")
    labels = tables.episode_labels(rows.text[0], path) if rows.text else np.zeros(len(times))
    for part in tables.rows_by_episode(labels):
        motion = _valid_motion(
            f"{name} episode {labels[part[0]]}" if rows.text else name,
            times[part, 0],
            command[part],
            position[part],
            [] if is_numbered else [joint.replace(" ", "_") for joint in joints],
            MAX_STEP_S if units[-1] else MAX_UNSTATED_STEP_S,
        )
        yield replace(motion, in_si=tuple(sent.tolist()))


def _joint_columns(path: Path, header: dict[int, str], role: tuple[str, ...]) -> dict[str, int]:
    """Each joint's column, from names such as command_elbow, elbow.cmd or command[2].

    The role's first word outranks its synonyms. A joint's bare name is taken for its position.
    """
    is_command = role is columns.COMMAND
    affixes = "|".join((*columns.COMMAND, *columns.POSITION))
    pattern = re.compile(rf"\b({affixes})\b| ({'|'.join(JOINT_UNITS)})$")
    claims: dict[str, list[tuple[int, int]]] = {}
    for column, label in header.items():
        spelled = columns.words(label)
        if columns.is_position(label) != is_command and not columns.OTHER_QUANTITY.search(spelled):
            said = set(role).intersection(spelled.split())
            rank = 0 if role[0] in said else 1 if said else 2
            joint = " ".join(pattern.sub("", spelled).split()) or "0" * bool(said)
            claims.setdefault(joint, []).append((rank, column))
    chosen = {}
    for joint, rivals in claims.items():
        (rank, chosen[joint]), *others = sorted(rivals)
        if others and joint:
            first, second = (header[column] for column in (chosen[joint], others[0][1]))
            if others[0][0] == rank:
                raise InvarError(
                    f"In {path}, '{first}' and '{second}' may both be one joint's {role[0]}. "
                    f"Name the right one, and no other, {role[0]}_{joint.replace(' ', '_')}."
                )
            console.print(f"Taking '{first}' in {path} as the {role[0]}, and not '{second}'.")
    return chosen


def _valid_motion(
    name: str,
    times: np.ndarray,
    command: np.ndarray,
    position: np.ndarray,
    joints: list[str],
    max_step_s: float = MAX_STEP_S,
) -> Motion:
    if command.ndim != 2 or command.shape != position.shape or times.shape != command.shape[:1]:
        raise InvarError(
            f"{name} has times {times.shape}, commands {command.shape} and positions "
            f"{position.shape}. Times must have shape (steps,), and commands and positions "
            "(steps, joints)."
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
    if not MIN_STEP_S <= period <= max_step_s:
        raise InvarError(
            f"The rows of {name} would be {period:g} s apart. Give its times in seconds, or state "
            "their unit in a column time_s, time_ms, time_us or time_ns."
        )
    named = tuple(joints) if len(joints) == command.shape[1] else ()
    return Motion(name, times - times[0], command, position, named)
