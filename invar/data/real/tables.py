"""Numbers as people save them: delimited text from a script or a spreadsheet, and NumPy files."""

import csv
import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from invar._utils.files import read_text
from invar.errors import InvarError, first_line

MAX_BYTES = 500_000_000
COMMENT = re.compile(r"\s*(sep=|#(?!N/A|[A-Z/0]+[!?]))")  # #DIV/0! is a cell, not a comment.
EPISODE_COLUMNS = ("episode", "episode_index")


@dataclass(frozen=True)
class TextTable:
    """The cells of a delimited text file, not yet parsed as numbers."""

    path: Path
    header: list[str]  # empty if there is none
    rows: dict[int, list[str]]  # by line number
    width: int
    delimiter: str

    @property
    def episode_column(self) -> int | None:
        names = [name.lower() for name in self.header]
        return next((names.index(name) for name in EPISODE_COLUMNS if name in names), None)

    def episodes(self) -> np.ndarray | None:
        """Each row's episode label, or None if no column holds them."""
        column = self.episode_column
        return None if column is None else np.array([row[column] for row in self.rows.values()])

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """These columns as a (rows, columns) array of floats."""
        rows = []
        for line, cells in self.rows.items():
            values = [_number(cells[column], self.delimiter) for column in columns]
            if None in values:
                raise InvarError(
                    f"Line {line} of {self.path} has '{cells[columns[values.index(None)]][:40]}' "
                    "where a number should be. Correct or remove that line."
                )
            rows.append(values)
        return np.array(rows, float).reshape(len(rows), len(columns))


def read_table(path: Path, remedy: str) -> TextTable:
    """Read a table, inferring its delimiter and header. `remedy` ends each error message."""
    _check_size(path, path.stat().st_size)
    text = read_text(path)
    if "\0" in text:
        raise InvarError(f"{path} is not text. {remedy}")
    lines = {
        number: line.strip()
        for number, line in enumerate(io.StringIO(text, newline=None), 1)
        if line.strip(' \t\n,;"') and not COMMENT.match(line)
    }
    if not lines:
        raise InvarError(f"{path} is empty. {remedy}")
    delimiter = next((mark for mark in ";\t,|" if mark in lines[max(lines)]), " ")
    table = [_cells(line, delimiter) for line in lines.values()]
    while all(len(row) > 1 and not row[-1] for row in table):  # Spreadsheets add empty columns.
        table = [row[:-1] for row in table]
    first = table[0]
    rows = dict(zip(lines, table, strict=True))
    for line, cells in rows.items():
        if len(cells) != len(first):
            raise InvarError(
                f"Line {line} of {path} has {len(cells)} values, but line {min(lines)} has "
                f"{len(first)}. Keep one optional header line, then one step on each line."
            )
    is_numbered = first == [str(column) for column in range(len(first))]  # pandas's default header
    has_header = is_numbered or all(_number(cell, delimiter) is None for cell in first)
    return TextTable(path, rows.pop(min(lines)) if has_header else [], rows, len(first), delimiter)


def read_numpy(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    """The array in a .npy file, or those in a .npz."""
    _check_size(path, path.stat().st_size)
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            _check_size(path, sum(member.file_size for member in content.zip.infolist()))
            return dict(content)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InvarError(
            f"{path} is not a plain NumPy file ({first_line(error).split('. ')[0]}). "
            "Save a numeric array with numpy.save; pickled objects are never loaded."
        ) from None


def rows_by_episode(labels: np.ndarray) -> list[np.ndarray]:
    """The row numbers of each episode, in the order in which they begin."""
    _, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    starts = first[numbers]
    order = np.argsort(starts, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(starts[order])) + 1)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InvarError(f"{path} holds over {MAX_BYTES // 10**6} MB. Keep every nth step.")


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
