"""Numbers as people save them: delimited text from a script or a spreadsheet, and NumPy files.

The first lines of a text file show its delimiter and its header. pyarrow then parses it a block
at a time, so that only the columns that are asked for stay in memory.
"""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np

from invar._utils.progress import console
from invar.data.real.columns import NAMES_ARRAY, OTHER_QUANTITY, UNITS, words
from invar.errors import InvarError, first_line

MAX_BYTES = 500_000_000
MAX_LINE = 100_000  # characters
MAX_COLUMNS = 5000
HEAD_LINES = 100
BLOCK_CELLS = 100_000
DELIMITERS = ";\t,| "
COMMENT = re.compile(r'\s*(sep=|"?#(?!N/A|[A-Z/0]+[!?]))[\s#]*(\w+: )?')  # #DIV/0! is a cell.
OPEN_QUOTE = re.compile(r'(^|[,;\t|]) *"([^"]|"")*$')
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
EPISODE = re.compile(r"(episode|ep)s?( (index|idx|id|number|no))?")


@dataclass(frozen=True, eq=False)
class TableRows:
    """Some columns of a table, with the line of the file that each row came from."""

    lines: np.ndarray
    numbers: np.ndarray  # (rows, columns)
    text: list[np.ndarray]  # (rows,) for each column


@dataclass(frozen=True)
class TextTable:
    """The layout of a delimited text file."""

    path: Path
    delimiter: str
    header: list[str]  # Empty if there is none. A row of units is merged in, as "elbow (deg)".
    preamble: str  # the lines above the rows
    start: int  # the line of the first row
    sample: list[list[str]]  # the first rows
    numeric: list[int]  # the columns that hold numbers, and not notes

    @property
    def episode_columns(self) -> list[int]:
        """The column that labels the episodes, if there is one."""
        found = [i for i, name in enumerate(self.header) if EPISODE.fullmatch(words(name))]
        if len(found) > 1:
            raise InvarError(f"{self.path} has {len(found)} columns of episodes. Keep one.")
        return found

    def read(self, numbers: Sequence[int], text: Sequence[int] = ()) -> TableRows:
        """Read some columns as floats, and some as text."""
        import pyarrow as pa
        import pyarrow.compute as pc
        from pyarrow import csv as arrow_csv

        names = [str(column) for column in range(len(self.sample[0]))]
        options = (
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**30),
            arrow_csv.ParseOptions(delimiter=self.delimiter),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        rows = self._rows()
        blocks = []
        floats = bytearray()  # It grows in place, where a list of blocks would be copied once more.
        while block := dict(islice(rows, max(1, BLOCK_CELLS // len(names)))):
            table = arrow_csv.read_csv(
                pa.BufferReader("\n".join(block.values()).encode()), *options
            )
            cells = [pc.utf8_trim_whitespace(table[column]) for column in (*numbers, *text)]
            flat = pa.chunked_array([c for x in cells[: len(numbers)] for c in x.chunks], "string")
            try:
                values = flat.cast("float64").to_numpy()
            except pa.ArrowInvalid:
                values = self._localized(flat.to_pylist(), list(block))
            labels = [np.array(column.to_pylist()) for column in cells[len(numbers) :]]
            floats += values.reshape(len(numbers), len(block)).T.tobytes()
            blocks.append([np.array(list(block)), *labels])
        lines, *labels = map(np.concatenate, zip(*blocks, strict=True))
        return TableRows(lines, np.frombuffer(floats).reshape(len(lines), len(numbers)), labels)

    def _rows(self) -> Iterator[tuple[int, str]]:
        """Each row and its line number, with as many cells as the table has columns."""
        width = len(self.sample[0])
        for number, line in _lines(self.path):
            if number < self.start or ("#" in line and COMMENT.match(line)):
                continue
            if number > self.start and line[-1] != "\n" and self._is_cut(line):
                console.print(f"Leaving out line {number} of {self.path}, which is cut short.")
                continue
            line = " ".join(line.split()) if self.delimiter == " " else line.rstrip("\n")
            if '"' in line or line.count(self.delimiter) != width - 1:
                cells = _cells(line, self.delimiter)
                if not max(self.numeric, default=0) < len(cells) <= width:
                    raise InvarError(
                        f"Line {number} of {self.path} has {len(cells)} values, but the table has "
                        f"{width} columns. Correct or remove that line."
                    )
                quoted = ['"' + cell.replace('"', '""') + '"' for cell in _padded(cells, width)]
                line = self.delimiter.join(quoted)
            yield number, line

    def _is_cut(self, line: str) -> bool:
        """Whether a last line lacks its last number, or digits that all the others have."""
        if not self.numeric:
            return False
        column = self.numeric[-1]
        cell = _padded(_cells(line, self.delimiter), column + 1)[column]
        decimals = {len(row[column].partition(".")[2]) for row in self.sample[:-1]}
        is_fixed_width = len(decimals) == 1 and min(decimals) > 3 and len(self.sample) > 3
        is_short = is_fixed_width and len(cell.partition(".")[2]) < min(decimals)
        return is_short or bool(re.fullmatch(r"[-+.]*|[-+.\d]+e[-+]?", cell))

    def _localized(self, cells: list[str], lines: list[int]) -> np.ndarray:
        """Parse decimal commas, unless a comma might separate thousands instead."""
        has_points = any("." in cell for cell in cells)
        commas = [cell for cell in cells if "," in cell]
        is_grouped = len(commas) < len(cells) and all(map(THOUSANDS.fullmatch, commas))
        is_unclear = has_points or is_grouped
        values = [None if is_unclear and "," in cell else _number(cell) for cell in cells]
        if None in values:
            index = values.index(None)
            raise InvarError(
                f"Line {lines[index % len(lines)]} of {self.path} has '{cells[index][:40]}' where "
                "a number should be. Correct that line. Keep to one decimal mark, and do not "
                "separate thousands."
            )
        return np.array(values)


def read_table(path: Path, remedy: str, delimiters: str = DELIMITERS) -> TextTable:
    """Find a table's delimiter, header and first row. `remedy` ends each error message."""
    if not path.is_file():
        raise InvarError(f"{path} is not a file. {remedy}")
    _check_size(path, path.stat().st_size)
    head = dict(islice(_lines(path), HEAD_LINES))
    body = {number: line for number, line in head.items() if not COMMENT.match(line)}
    if not body or any("\0" in line for line in body.values()):
        raise InvarError(f"{path} is {'not text' if body else 'empty'}. {remedy}")
    # The right delimiter is the one that yields the most numbers.
    splits = {mark: {n: _cells(line, mark) for n, line in body.items()} for mark in delimiters}
    yields = {mark: sum(map(_count_numbers, rows.values())) for mark, rows in splits.items()}
    delimiter = max(splits, key=lambda mark: (yields[mark], mark in body[max(body)]))
    rows = splits[delimiter]
    if max(map(len, rows.values())) > MAX_COLUMNS:
        raise InvarError(f"{path} has over {MAX_COLUMNS} columns. Put each step on a line.")
    counts = {number: _count_numbers(cells) for number, cells in rows.items()}
    if _is_numbering(path, rows):
        counts[min(rows)] = 0
    usual = mode(sorted(filter(None, counts.values()), reverse=True) or [1])
    # A table of words alone can only be one of episodes.
    top = next((n for n in rows if any(map(EPISODE.fullmatch, map(words, rows[n])))), min(rows))
    first = next((n for n in rows if counts[n] >= usual), top + 1)
    width = mode(len(cells) for n, cells in rows.items() if n >= min(first, max(rows)))

    above = {n: cells for n, cells in rows.items() if n < first and not counts[n]}
    # numpy.savetxt writes its header as a comment, with any delimiter.
    comments = [COMMENT.sub("", head[n], 1) for n in head if n < first and n not in body]
    commented = [_cells(line, mark) for line in comments for mark in delimiters[::-1]]
    # Columns of notes at the end need no name.
    is_number = [_number(cell) is not None for cell in rows.get(first, [])]
    needed = min(width, len(is_number) - [*is_number[::-1], True].index(True))
    header = _header([cells for cells in above.values() if len(cells) >= needed]) or _header(
        [cells for cells in commented if len(cells) == width and _count_numbers(cells) < width][-1:]
    )
    start = min((n for n in rows if n > max(above, default=0)), default=0)
    if not start:
        raise InvarError(f"{path} has no rows below its header. {remedy}")
    if not header and delimiter != " " and any(len(cells) > 1 for cells in above.values()):
        raise InvarError(f"The header of {path} has fewer than {width} names. Name every column.")
    if delimiter == " " and len(header) > width:
        raise InvarError(f"The header of {path} has spaces in its names. Separate them by commas.")
    width = max(width, len(header))
    sample = [_padded(cells, width)[:width] for n, cells in rows.items() if n >= start]
    # A column of notes may hold the odd number, and a column of numbers the odd mistake.
    columns = enumerate(zip(*sample, strict=True))
    numeric = [i for i, cells in columns if 2 * _count_numbers(cells) >= len(cells)]
    preamble = "".join(line for number, line in head.items() if number < start)
    return TextTable(
        path, delimiter, header and _padded(header, width), preamble, start, sample, numeric
    )


def read_numpy(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    """The array in a .npy file, or those in a .npz."""
    _check_size(path, path.stat().st_size)
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            _check_size(path, sum(member.file_size for member in content.zip.infolist()))
            return {name: np.asarray(array) for name, array in content.items()}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InvarError(
            f"{path} is not a plain NumPy file ({first_line(error).split('. ')[0]}). "
            "Save a numeric array with numpy.save; pickled objects are never loaded."
        ) from None


def pop_column_names(arrays: dict[str, np.ndarray], width: int) -> list[str]:
    """Take the array of text that names `width` columns out of an .npz, if it has one."""
    for key, array in arrays.items():
        is_header = array.dtype.kind in "SU" and array.size == width
        if is_header and NAMES_ARRAY.fullmatch(words(key)):
            return list(map(str, arrays.pop(key).astype(str).flat))
    return []


def episode_labels(labels: np.ndarray, path: Path) -> np.ndarray:
    """Convert labels to text. Those that were saved as floats become whole numbers."""
    distinct, inverse = np.unique(labels.ravel(), return_inverse=True)
    names = distinct.astype(str).tolist()
    if "" in names:
        raise InvarError(f"A row of {path} has an empty episode. Label every row.")
    is_whole = re.compile(r"\d+\.0+|\d\.\d{15,}e\+\d\d").fullmatch
    return np.array([str(round(float(x))) if is_whole(x) else x for x in names])[inverse]


def rows_by_episode(labels: np.ndarray) -> list[np.ndarray]:
    """The row numbers of each episode, in the order in which they begin."""
    _, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    starts = first[numbers]
    order = np.argsort(starts, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(starts[order])) + 1)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InvarError(f"{path} holds over {MAX_BYTES // 10**6} MB. Keep every nth step.")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that hold anything, and their numbers."""
    with path.open("rb") as raw:
        encoding = "utf-16" if raw.read(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    with path.open(encoding=encoding, errors="replace") as file:
        lines = enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1)
        for number, line in lines:
            # A quoted note may go on over several lines.
            is_open = line.count('"') % 2 == 1 and not COMMENT.match(line)
            is_open = is_open and bool(OPEN_QUOTE.search(line))
            while is_open and len(line) < MAX_LINE and (more := next(lines, (0, ""))[1]):
                line = f"{line.rstrip()} {more}"
                is_open = line.count('"') % 2 == 1
            if len(line) >= MAX_LINE or is_open:
                raise InvarError(
                    f"Line {number} of {path} has a quote that is never closed, or over {MAX_LINE} "
                    "characters. Correct it."
                )
            if line.strip(' \t\n,;"\xa0\x1a'):
                yield number, line


def _header(candidates: list[list[str]]) -> list[str]:
    """The last line of names. If it holds units, or repeats itself, it qualifies the one above."""
    names, last = [[], [], *candidates][-2:]
    notes = [words(cell) for cell in _padded(last, len(names))]
    is_used = [
        x in UNITS or OTHER_QUANTITY.fullmatch(x) or (x and notes.count(x) > 1) for x in notes
    ]
    if not (names and (any(is_used) or "-" in last)):
        return last
    return [f"{x} ({y})" if used else x for x, y, used in zip(names, notes, is_used, strict=False)]


def _is_numbering(path: Path, rows: dict[int, list[str]]) -> bool:
    """Whether the first line only numbers the columns, as pandas's default header does."""
    first, second = [*rows.values(), []][:2]
    numbers = [int(cell) for cell in first if re.fullmatch(r"\d{1,9}", cell)]
    runs = [list(range(start, start + _count_numbers(first))) for start in (0, 1)]
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+(e.*)?", cell) for cell in second)
    if len(numbers) < 2 or sorted(numbers) not in runs or not has_fractions:
        return False
    if numbers != sorted(numbers):
        raise InvarError(
            f"Line {min(rows)} of {path} may number the columns, or be a row. Give the columns "
            "names, such as qpos_1,qpos_0."
        )
    return True


def _cells(line: str, delimiter: str) -> list[str]:
    """A line's cells, without the empty ones that spreadsheets add at its end."""
    line = " ".join(line.split()) if delimiter == " " else line
    cells = [
        x.strip() for x in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(_number(cell) is not None for cell in cells)


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace("\u2212", "-").replace(",", ".").replace("_", "x"))
    except ValueError:
        return None
