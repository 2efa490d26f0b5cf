"""A user's recorded states, from .npy, .npz or delimited text."""

import csv
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from invar.errors import InvarError, first_line

MAX_STATES_BYTES = 500_000_000
EPISODE_COLUMNS = ("episode", "episode_index")


def read_states(path: Path, width: int, joints: Mapping[str, int] = {}) -> list[np.ndarray]:
    """The episodes in `path`, each (steps, width). `joints` gives the column of each in qpos."""
    if not path.is_file():
        raise InvarError(f"{path} is not a file. Give --states a .npy, .npz or .csv file of qpos.")
    _check_size(path, path.stat().st_size)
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
    if len(bad := np.argwhere(~np.isfinite(states))):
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
    _, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    starts = first[numbers]  # the row at which each row's episode begins
    order = np.argsort(starts, kind="stable")
    return np.split(states[order], np.flatnonzero(np.diff(starts[order])) + 1)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_STATES_BYTES:
        raise InvarError(f"{path} holds over {MAX_STATES_BYTES // 10**6} MB. Keep every nth step.")


def _read_numpy(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content, None
        with content:
            _check_size(path, sum(member.file_size for member in content.zip.infolist()))
            names = content.files
            if "qpos" not in names and len(names) != 1:
                raise InvarError(f"{path} holds {', '.join(names)}. Name the states 'qpos'.")
            labels = next((content[name] for name in EPISODE_COLUMNS if name in names), None)
            if "episode_ends" in names:
                lengths = np.diff(content["episode_ends"], prepend=0)
                labels = np.arange(len(lengths)).repeat(lengths.astype(int))
            return content["qpos" if "qpos" in names else names[0]], labels
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InvarError(
            f"{path} is not a plain NumPy file ({first_line(error).split('. ')[0]}). "
            "Save a numeric array with numpy.save; pickled objects are never loaded."
        ) from None


def _read_text(path: Path, joints: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray | None]:
    content = path.read_bytes()
    utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    text = content.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise InvarError(f"{path} is not text. Give --states a .npy, .npz or .csv file of qpos.")
    rows = [
        (number, line.strip())
        for number, line in enumerate(io.StringIO(text, newline=None), 1)
        if line.strip(' \t\n,;"') and not line.lstrip().startswith(("#", "sep="))
    ]
    if not rows:
        raise InvarError(f"{path} is empty. Save one row of qpos for each step.")
    delimiter = next((mark for mark in ";\t,|" if mark in rows[-1][1]), " ")
    table = [_cells(line, delimiter) for _, line in rows]
    while all(len(row) > 1 and not row[-1] for row in table):  # a spreadsheet's empty last column
        table = [row[:-1] for row in table]

    is_numbered = table[0] == [str(column) for column in range(len(table[0]))]  # as pandas writes
    has_header = is_numbered or all(_number(cell, delimiter) is None for cell in table[0])
    names = [cell.lower() for cell in table[0]] if has_header else []
    episode = next((names.index(name) for name in EPISODE_COLUMNS if name in names), None)
    for column, name in enumerate(cell for index, cell in enumerate(table[0]) if index != episode):
        if joints.get(name, column) != column:
            raise InvarError(
                f"{path} has the joint '{name}' in column {column}, but qpos has it in column "
                f"{joints[name]} (counting from 0). Save data.qpos alone, in its own order."
            )
    states, labels = [], []
    for (line, _), cells in list(zip(rows, table, strict=True))[has_header:]:
        if len(cells) != len(table[0]):
            raise InvarError(
                f"Line {line} of {path} has {len(cells)} values, but line {rows[0][0]} has "
                f"{len(table[0])}. Keep one optional header line, then one state on each line."
            )
        if episode is not None:
            labels.append(cells.pop(episode))
        values = [_number(cell, delimiter) for cell in cells]
        if None in values:
            raise InvarError(
                f"Line {line} of {path} has '{cells[values.index(None)][:40]}' where a number "
                "should be. Correct or remove that line."
            )
        states.append(values)
    return np.array(states), None if episode is None else np.array(labels)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def _number(cell: str, delimiter: str) -> float | None:
    try:
        # Where commas do not separate cells, spreadsheets use them as decimal points.
        return float(cell.replace("\u2212", "-").replace(",", "." if delimiter != "," else ","))
    except ValueError:
        return None
