"""Reading recorded joint positions and episode labels, as they were saved."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from invar._utils.files import list_files, natural_order
from invar.data.real import lerobot, tables
from invar.data.real.joint_logs import TIME_COLUMN
from invar.data.real.states import read_states
from invar.errors import InvarError, suggest

NUMPY_SUFFIXES = (".npy", ".npz")
SUFFIXES = (*NUMPY_SUFFIXES, ".csv", ".tsv")
MAX_FILES = 100_000
# pandas writes its index under an empty name.
COUNTER_COLUMN = re.compile(r"(frame|step|row)(_index)?|index|", re.I)
WORD = re.compile(r"[^\W\d_]{2}")
STATES_REMEDY = "Give --states a .npy, .npz or .csv file with a row of joint positions per frame."
EPISODES_REMEDY = "Give --episodes a .npy or text file with one label for each row of the states."


@dataclass(frozen=True, eq=False)
class JointLog:
    """Joint positions in the recording's own columns and units.

    Attributes:
        values: (rows, columns).
        names: One for each column, or none.
        episodes: (rows,) labels as text, or None if the file has none.
        is_lerobot: Whether LeRobot's conventions apply.
    """

    path: Path
    values: np.ndarray
    names: Sequence[str] = ()
    episodes: np.ndarray | None = None
    is_lerobot: bool = False

    def __post_init__(self) -> None:
        if not self.values.size:
            raise InvarError(f"{self.path} holds no joint positions. {STATES_REMEDY}")
        bad = np.argwhere(~np.isfinite(self.values))
        if len(bad):
            raise InvarError(
                f"{self.path} has NaN or infinite values, first in row {bad[0, 0]} (counting from "
                "0). Repair them."
            )


def read_log(path: Path) -> JointLog:
    """Read a file, or a folder with a file for each episode."""
    if path.is_file():
        return _read_numpy(path) if path.suffix.lower() in NUMPY_SUFFIXES else _read_text(path)
    names = sorted(list_files(path, SUFFIXES, MAX_FILES), key=natural_order)
    if not names:
        raise InvarError(f"{path} is not a file, or a folder that holds any. {STATES_REMEDY}")
    return _concatenate(path, {name.rpartition(".")[0]: read_log(path / name) for name in names})


def read_dataset_log(path: Path, field: str) -> JointLog:
    """Read a LeRobot dataset or a folder of them. Episodes are named as in `open_recording`."""
    folders = lerobot.find_datasets(path)
    if not folders:
        raise InvarError(f"{path} is not a LeRobot dataset, so it has no states. {STATES_REMEDY}")
    logs = {}
    for folder in folders:
        dataset = lerobot.LeRobotDataset(folder, [])
        if field not in dataset.features:
            raise InvarError(
                f"{folder} has no '{field}'. Name the joints' field with --state-field. "
                f"{suggest(field, dataset.features)}"
            )
        prefix = "" if folder == path else f"{folder.name}/"
        for episode in dataset.tables:
            values = dataset.rows(episode, [field])[field]
            names = dataset.column_names(field)
            names = names if len(names) == values.shape[1] else []
            logs[f"{prefix}{episode}"] = JointLog(folder, values, names, is_lerobot=True)
    if not logs:
        raise InvarError(f"No episode of {path} has all of its rows. Restore its data folder.")
    return _concatenate(path, logs)


def read_episodes(path: Path, rows: int) -> np.ndarray:
    """Read one episode label for each of `rows` states, as text."""
    if not path.is_file():
        raise InvarError(f"{path} is not a file. {EPISODES_REMEDY}")
    if path.suffix.lower() in NUMPY_SUFFIXES:
        labels = np.asarray(tables.read_numpy(path))
    else:
        table = tables.read_table(path, EPISODES_REMEDY)
        # A first label that is a word looks like a header.
        cells = [table.header] * bool(table.header) + list(table.rows.values())
        named = table.episodes()
        labels = np.array(cells) if named is None else named
    if labels.shape not in ((rows,), (rows, 1)):
        raise InvarError(
            f"{path} holds labels of shape {labels.shape}, for {rows} states. {EPISODES_REMEDY}"
        )
    return _as_text(labels.ravel(), path)


def _as_text(labels: np.ndarray, path: Path) -> np.ndarray:
    """Convert labels to text. Those that were saved as floats become whole numbers."""
    distinct, inverse = np.unique(labels.astype(str), return_inverse=True)
    if "" in distinct:
        raise InvarError(f"A row of {path} has an empty episode. Label every row.")
    is_whole = re.compile(r"\d+\.0+|\d\.\d{15,}e\+\d\d").fullmatch
    return np.array([str(round(float(x))) if is_whole(x) else x for x in distinct])[inverse]


def _read_numpy(path: Path) -> JointLog:
    arrays = tables.read_numpy(path)
    if isinstance(arrays, dict):
        arrays = arrays.get("qpos", next(iter(arrays.values()), np.empty(0)))
    episodes = read_states(path, arrays.shape[-1] if arrays.ndim > 1 else 1)
    if len(episodes) == 1:
        return JointLog(path, episodes[0])
    return _concatenate(
        path, {str(index): JointLog(path, rows) for index, rows in enumerate(episodes)}
    )


def _read_text(path: Path) -> JointLog:
    table = tables.read_table(path, STATES_REMEDY)
    skipped = {table.episode_column} | {
        column
        for column, name in enumerate(table.header)
        if TIME_COLUMN.fullmatch(name)
        or COUNTER_COLUMN.fullmatch(name)
        or _holds_words(table, column)
    }
    columns = [column for column in range(table.width) if column not in skipped]
    names = [table.header[column] for column in columns] if table.header else []
    labels = table.episodes()
    episodes = None if labels is None else _as_text(labels, path)
    return JointLog(path, table.numbers(columns), names, episodes)


def _holds_words(table: tables.TextTable, column: int) -> bool:
    """Whether every cell is text, such as a note or a picture's name."""
    return all(WORD.search(cells[column]) for cells in table.rows.values())


def _concatenate(path: Path, logs: dict[str, JointLog]) -> JointLog:
    first = next(iter(logs.values()))
    for episode, log in logs.items():
        if log.values.shape[1] != first.values.shape[1] or log.names != first.names:
            raise InvarError(
                f"In {path}, episode {episode} has other columns than the first. Give every "
                "episode the same."
            )
    values = np.concatenate([log.values for log in logs.values()])
    episodes = np.repeat(list(logs), [len(log.values) for log in logs.values()])
    return JointLog(path, values, first.names, episodes, first.is_lerobot)
