"""Reading recorded joint positions and episode labels, as they were saved."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from invar._utils.files import list_files, natural_order
from invar.data.real import lerobot, tables
from invar.data.real.states import NUMPY_SUFFIXES, REMEDY, JointLog, read_positions
from invar.errors import InvarError, suggest

__all__ = ["JointLog", "read_dataset_log", "read_episodes", "read_log"]

SUFFIXES = (*NUMPY_SUFFIXES, ".csv", ".tsv")
MAX_FILES = 100_000
EPISODES_REMEDY = "Give --episodes a .npy or text file with one label for each row of the states."


def read_log(path: Path) -> JointLog:
    """Read a file, or a folder with a file for each episode."""
    if path.is_file():
        return read_positions(path)
    names = sorted(list_files(path, SUFFIXES, MAX_FILES), key=natural_order)
    if not names:
        raise InvarError(f"{path} is not a file, or a folder that holds any. {REMEDY}")
    return _concatenate(path, {name.rpartition(".")[0]: read_log(path / name) for name in names})


def read_dataset_log(path: Path, field: str) -> JointLog:
    """Read a LeRobot dataset or a folder of them. Episodes are named as in `open_recording`."""
    folders = lerobot.find_datasets(path)
    if not folders:
        raise InvarError(f"{path} is not a LeRobot dataset, so it has no states. {REMEDY}")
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
    if path.suffix.lower() in NUMPY_SUFFIXES and path.is_file():
        labels = np.asarray(tables.read_numpy(path))
    else:
        table = tables.read_table(path, EPISODES_REMEDY, delimiters=";\t,")
        if not table.episode_columns and len(table.sample[0]) > 1:
            raise InvarError(f"{path} has several columns. Name that of the labels 'episode'.")
        (labels,) = table.read([], table.episode_columns or [0]).text
        if not table.episode_columns and len(labels) < rows:  # A first word looks like a header.
            (labels,) = replace(table, start=0).read([], [0]).text
    if labels.shape not in ((rows,), (rows, 1)):
        raise InvarError(
            f"{path} holds labels of shape {labels.shape}, for {rows} states. {EPISODES_REMEDY}"
        )
    return tables.episode_labels(labels, path)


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
    return JointLog(path, values, first.names, episodes, first.is_lerobot, preamble=first.preamble)
