"""A user's recorded states, from .npy, .npz or delimited text."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from invar._utils.files import natural_order
from invar._utils.progress import console
from invar.data.real import columns, tables
from invar.errors import InvarError

if TYPE_CHECKING:
    import mujoco

REMEDY = "Give --states a .npy, .npz or .csv file with a row of joint positions for each step."
NUMPY_SUFFIXES = (".npy", ".npz")
EXTRAS = ("mocap_pos", "mocap_quat", "body_pos", "body_quat", "action")
MAX_RADIANS = 7.0  # a little over a turn
MAX_EXTENTS = 50  # how far a body may travel, in sizes of the scene


@dataclass(frozen=True, eq=False)
class RecordedEpisode:
    """One episode of a states file, with a row for each step. What the file lacks is None."""

    qpos: np.ndarray  # (steps, nq)
    mocap_pos: np.ndarray | None = None  # (steps, nmocap, 3)
    mocap_quat: np.ndarray | None = None  # (steps, nmocap, 4)
    body_pos: np.ndarray | None = None  # (steps, nbody, 3)
    body_quat: np.ndarray | None = None  # (steps, nbody, 4)
    action: np.ndarray | None = None  # (steps, width)


@dataclass(frozen=True, eq=False)
class JointLog:
    """Joint positions in the recording's own columns and units.

    Attributes:
        values: (rows, columns).
        names: One for each column, or none.
        episodes: (rows,) labels as text, or None if the file has none.
        is_lerobot: Whether LeRobot's conventions apply.
        others: The file's other arrays. A column that was not read is empty.
        preamble: The text above its rows.
    """

    path: Path
    values: np.ndarray
    names: Sequence[str] = ()
    episodes: np.ndarray | None = None
    is_lerobot: bool = False
    others: dict[str, np.ndarray] = field(default_factory=dict)
    preamble: str = ""

    def __post_init__(self) -> None:
        if not self.values.size:
            raise InvarError(f"{self.path} holds no joint positions. {REMEDY}")
        if not np.isfinite(self.values).all():
            row, column = np.argwhere(~np.isfinite(self.values))[0]
            raise InvarError(
                f"{self.path} has NaN or infinite values, first in state {row}, column {column} "
                "(counting from 0). Remove or repair those states."
            )

    def qpos_columns(self, model: mujoco.MjModel) -> tuple[dict[int, int], bool]:
        """The column of each index of qpos that the log gives, and whether it gives them all."""
        if self.names:
            return columns.qpos_columns(self.names, model)
        joints = [columns.words(model.joint(joint).name) for joint in range(model.njnt)]
        places = [f" {columns.words(self.preamble)} ".find(f" {name} ") for name in joints if name]
        if (np.diff([place for place in places if place >= 0]) < 0).any():
            raise InvarError(f"{self.path} lists joints above its rows. Make that a header line.")
        is_whole = self.values.shape[1] == model.nq
        return {index: index for index in range(model.nq * is_whole)}, is_whole


def read_positions(path: Path) -> JointLog:
    """Read a states file as it was saved. Columns of times, row numbers and notes are left out."""
    is_numpy = path.suffix.lower() in NUMPY_SUFFIXES and path.is_file()
    return _read_numpy(path) if is_numpy else _read_text(path)


def read_recorded_episodes(path: Path, model: mujoco.MjModel) -> list[RecordedEpisode]:
    """The episodes in `path`, in the order and the units of `model`. Prints what it ignores."""
    log = read_positions(path)
    found, is_whole = log.qpos_columns(model)
    if not is_whole:
        starts = enumerate(model.jnt_qposadr.tolist())
        missing = [model.joint(i).name or f"joint {i}" for i, start in starts if start not in found]
        raise InvarError(
            f"The states in {path} are {log.values.shape[1]} wide, but the scene's qpos is "
            f"{model.nq} wide, and no column is named for {', '.join(missing[:12]) or 'the rest'}. "
            "Save data.qpos alone, or name a column of positions for each joint, with NAME_x to "
            "NAME_z and NAME_qw to NAME_qz for a free one."
        )
    order = [found[index] for index in range(model.nq)]
    is_qpos = order == list(range(log.values.shape[1]))
    qpos = log.values if is_qpos else log.values.take(order, axis=1)
    _convert_units(path, qpos, [log.names[i] if log.names else "" for i in order], model)
    episodes = tables.rows_by_episode(np.zeros(len(qpos)) if log.episodes is None else log.episodes)
    unused = {name: log.values[:, i] for i, name in enumerate(log.names) if i not in order}
    unused |= log.others
    extras = {name: _take_extra(path, unused, name, episodes, model) for name in EXTRAS}
    if unused:
        console.print(f"Ignoring {', '.join(unused)} in {path}.")
    arrays = {name: array for name, array in extras.items() if array is not None} | {"qpos": qpos}
    if len(episodes) == 1:
        return [RecordedEpisode(**arrays)]
    return [RecordedEpisode(**{name: x[rows] for name, x in arrays.items()}) for rows in episodes]


def _convert_units(path: Path, qpos: np.ndarray, names: list[str], model: mujoco.MjModel) -> None:
    """Apply the units that names state, and check the joints that have no range to check by."""
    hinges = model.jnt_qposadr[model.jnt_type == columns.HINGE]
    limited = model.jnt_qposadr[model.jnt_limited.astype(bool)]
    # A hinge that moves within its range shows that a wheel beside it is in radians too.
    is_radians = np.ptp(qpos, axis=0)[np.intersect1d(hinges, limited)].any()
    for index, name in enumerate(names):
        unit = columns.stated_unit(name, columns.ANGLES if index in hinges else columns.LENGTHS)
        qpos[:, index] *= unit or 1
        # An object may fall out of the scene, so a length goes by its usual value.
        largest = np.quantile(np.abs(qpos[:, index]), 1 if index in hinges else 0.5)
        limit = MAX_RADIANS if index in hinges else MAX_EXTENTS * max(model.stat.extent, 1)
        if largest > limit and not (unit or index in limited or (index in hinges and is_radians)):
            raise InvarError(
                f"In {path}, {name or f'column {index}'} reaches {largest:g}, which may not be in "
                "radians or meters. End its header with (deg), (rad), (mm) or (m), or save "
                "meters, and radians that are wrapped to one turn."
            )


def _take_extra(
    path: Path,
    unused: dict[str, np.ndarray],
    name: str,
    episodes: list[np.ndarray],
    model: mujoco.MjModel,
) -> np.ndarray | None:
    """Remove the array `name`, or its numbered columns, from `unused`. It gets a row per step."""
    pattern = re.compile(rf"{columns.words(name)}s?( \d+| [wxyz])*")
    keys = sorted((x for x in unused if pattern.fullmatch(columns.words(x))), key=natural_order)
    if not keys:
        return None
    array = unused[keys[0]] if len(keys) == 1 else np.column_stack([unused[key] for key in keys])
    steps = sum(map(len, episodes))
    is_finite = array.dtype.kind in "fiu" and np.isfinite(array).all()
    if name == "action":
        if not is_finite or steps not in (math.prod(array.shape[:1]), math.prod(array.shape[:-1])):
            return None
        shape: tuple[int, ...] = (array.size // steps,)
    else:
        shape = (model.nmocap if "mocap" in name else model.nbody, 3 if "pos" in name else 4)
    counts = [n for n in (steps, len(episodes), 1) if array.size == n * math.prod(shape)]
    if not (is_finite and counts):
        raise InvarError(
            f"'{name}' in {path} has the shape {array.shape}. Save finite numbers of the shape "
            f"{shape}, for each step, for each episode or once."
        )
    values = array.astype(float).reshape(counts[0], *shape)
    if "quat" in name and (np.abs(np.linalg.norm(values, axis=-1) - 1) > 0.1).any():
        raise InvarError(f"'{name}' in {path} does not hold unit quaternions. Save w, x, y, z.")
    for key in keys:
        del unused[key]
    if len(values) != steps:
        episode_of_row = np.empty(steps, int)
        for index, rows in enumerate(episodes):
            episode_of_row[rows] = index % len(values)
        values = values[episode_of_row]
    return values if values.size else None


def _read_numpy(path: Path) -> JointLog:
    content = tables.read_numpy(path)
    arrays = content if isinstance(content, dict) else {"qpos": content}
    key = next(iter(arrays)) if len(arrays) == 1 else "qpos"
    if key not in arrays or key in EXTRAS or not columns.is_position(key):
        raise InvarError(f"{path} holds {', '.join(arrays)}. Save joint positions, as 'qpos'.")
    states = arrays.pop(key)
    if states.dtype.kind not in "fiu" or states.ndim not in (2, 3) or not states.size:
        raise InvarError(
            f"{path} holds {states.dtype} of shape {states.shape}. Save numbers of shape "
            "(steps, joints) or (episodes, steps, joints)."
        )
    values = states.reshape(-1, states.shape[-1]).astype(float, copy=False)
    named = [name for name in arrays if tables.EPISODE.fullmatch(columns.words(name))]
    labels = arrays.pop(named[0]) if named else None
    if (ends := arrays.pop("episode_ends", None)) is not None:
        is_valid = ends.ndim == 1 and ends.dtype.kind in "fiu" and (np.diff(ends) >= 0).all()
        rows = np.arange(len(values) if is_valid and len(values) in ends[-1:] else 0)
        labels = np.searchsorted(ends.ravel(), rows, side="right")
    if states.ndim == 3:
        labels = np.arange(len(states)).repeat(states.shape[1])
    if labels is not None and labels.size != len(values):
        raise InvarError(f"The episodes in {path} do not cover each row once. Correct them.")
    names = tables.pop_column_names(arrays, values.shape[1])
    episodes = None if labels is None else tables.episode_labels(labels, path)
    return JointLog(path, values, names, episodes, others=arrays)


def _read_text(path: Path) -> JointLog:
    table = tables.read_table(path, REMEDY)
    kept = [column for column in table.numeric if column not in table.episode_columns]
    if table.header:
        spelled = [columns.words(name) for name in table.header]
        skipped = (columns.TIME, columns.COUNTER)
        kept = [i for i in kept if not any(pattern.fullmatch(spelled[i]) for pattern in skipped)]
    elif len(table.sample) > 2:
        first = [row[0] for row in table.sample]
        is_index = first in ([str(i + start) for i in range(len(first))] for start in (0, 1))
        kept = kept[is_index and len(kept) > 1 :]
    rows = table.read(kept, table.episode_columns)
    episodes = tables.episode_labels(rows.text[0], path) if rows.text else None
    names = [table.header[column] for column in kept if table.header]
    used = {*kept, *table.episode_columns}
    others = {name: np.empty(0) for i, name in enumerate(table.header) if name and i not in used}
    return JointLog(path, rows.numbers, names, episodes, others=others, preamble=table.preamble)
