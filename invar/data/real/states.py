"""A user's recorded states, from .npy, .npz or delimited text."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from invar.data.real import tables
from invar.errors import InvarError

REMEDY = "Give --states a .npy, .npz or .csv file with one row of qpos for each step."


@dataclass(frozen=True, eq=False)
class RecordedEpisode:
    """One episode of a states file, with a row for each step. What the file lacks is None."""

    qpos: np.ndarray  # (steps, nq)
    mocap_pos: np.ndarray | None = None  # (steps, nmocap, 3)
    mocap_quat: np.ndarray | None = None  # (steps, nmocap, 4)
    body_pos: np.ndarray | None = None  # (steps, nbody, 3)
    body_quat: np.ndarray | None = None  # (steps, nbody, 4)
    action: np.ndarray | None = None  # (steps, width)


def read_recorded_episodes(path: Path, model: Any) -> list[RecordedEpisode]:
    """The episodes in `path`, for the MuJoCo `model`."""
    joints = {model.joint(i).name: int(model.jnt_qposadr[i]) for i in range(model.njnt)}
    episodes = read_states(path, model.nq, joints)
    arrays = tables.read_numpy(path) if path.suffix.lower() == ".npz" else {}
    assert isinstance(arrays, dict)
    ends = np.cumsum([len(qpos) for qpos in episodes])
    shapes = {"mocap_pos": (-1, 3), "mocap_quat": (-1, 4), "body_pos": (-1, 3)}
    shapes |= {"body_quat": (-1, 4)}
    extras = {
        name: np.split(arrays[name].reshape(ends[-1], *shape), ends[:-1])
        for name, shape in {**shapes, "action": (-1,)}.items()
        if name in arrays
    }
    return [
        RecordedEpisode(qpos, **{name: parts[index] for name, parts in extras.items()})
        for index, qpos in enumerate(episodes)
    ]


def read_states(path: Path, width: int, joints: Mapping[str, int] = {}) -> list[np.ndarray]:
    """The episodes in `path`, each (steps, width). `joints` gives the column of each in qpos."""
    if not path.is_file():
        raise InvarError(f"{path} is not a file. {REMEDY}")
    is_numpy = path.suffix.lower() in (".npy", ".npz")
    states, labels = _read_numpy(path) if is_numpy else _read_text(path, joints)
    if states.dtype.kind not in "fiu" or states.ndim not in (2, 3) or not states.size:
        raise InvarError(
            f"{path} holds {states.dtype} of shape {states.shape}. Save numbers of shape "
            f"(steps, {width}) or (episodes, steps, {width})."
        )
    if states.shape[-1] != width:
        raise InvarError(
            f"The states in {path} are {states.shape[-1]} wide, but the scene's qpos is {width} "
            "wide. Save data.qpos alone, one row a step, with no time, index or velocity columns."
        )
    if states.ndim == 3:
        labels = np.arange(len(states)).repeat(states.shape[1])
    states = states.reshape(-1, width).astype(np.float64)
    bad = np.argwhere(~np.isfinite(states))
    if len(bad):
        raise InvarError(
            f"{path} has NaN or infinite values, first in state {bad[0, 0]}, column {bad[0, 1]} "
            "(counting from 0). Remove or repair those states."
        )
    if labels is None:
        return [states]
    if labels.shape != (len(states),):
        raise InvarError(
            f"The episodes in {path} do not cover each row of qpos once. Correct them."
        )
    return [states[rows] for rows in tables.rows_by_episode(labels)]


def _read_numpy(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    arrays = tables.read_numpy(path)
    if isinstance(arrays, np.ndarray):
        return arrays, None
    if "qpos" not in arrays and len(arrays) != 1:
        raise InvarError(f"{path} holds {', '.join(arrays)}. Name the states 'qpos'.")
    labels = next((arrays[name] for name in tables.EPISODE_COLUMNS if name in arrays), None)
    ends = arrays.get("episode_ends")
    if ends is not None:
        is_valid = ends.ndim == 1 and ends.dtype.kind in "fiu" and (np.diff(ends) >= 0).all()
        rows = np.arange(min(ends[-1], tables.MAX_BYTES // 8) if is_valid and len(ends) else 0)
        labels = np.searchsorted(ends.ravel(), rows, side="right")
    return arrays.get("qpos", next(iter(arrays.values()))), labels


def _read_text(path: Path, joints: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray | None]:
    table = tables.read_table(path, REMEDY)
    columns = [column for column in range(table.width) if column != table.episode_column]
    qpos_columns = {name.casefold(): expected for name, expected in joints.items()}
    for column, name in enumerate(table.header[i] for i in columns if table.header):
        expected = joints.get(name, qpos_columns.get(name.casefold().removesuffix(".pos")))
        if expected is None and name.casefold() in ("t", "time", "timestamp"):
            raise InvarError(f"{path} has a column '{name}'. Save data.qpos alone, with no time.")
        if expected not in (None, column):
            raise InvarError(
                f"{path} has the joint '{name}' in column {column}, but qpos has it in column "
                f"{expected} (counting from 0). Save data.qpos alone, in its own order."
            )
    return table.numbers(columns), table.episodes()
