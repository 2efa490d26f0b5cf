"""Where a probe's result goes: a JSON file, a folder that also holds its charts, or both."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from invar._utils.files import Record, read_json, write_json
from invar._utils.folders import check_free
from invar.errors import InvarError

RESULT = "result.json"

Result = dict[str, Any]


@dataclass(frozen=True)
class ResultFiles:
    """The destinations of a result: the file of `--json` and the folder of `--out`, if given."""

    json_file: Path | None = None
    folder: Path | None = None

    def check(self, inputs: Mapping[str, Any]) -> None:
        """Refuse a destination unless it is new, empty, or holds a result of the same inputs."""
        if self.folder:
            check_free(self.folder, RESULT, "result")
        for path, remedy in self._remedies().items():
            if not _is_replaceable(path, inputs):
                raise InvarError(f"{path} already holds something else. {remedy}, or delete it.")

    def claim(self, stub: Mapping[str, Any]) -> None:
        """Mark the folder as ours before pictures go into it, so that a stopped run can resume."""
        if self.folder and not (self.folder / RESULT).exists():
            write_json(self.folder / RESULT, {**stub, "unfinished": True})

    def write(self, result: Record) -> Record:
        for path in self._remedies():
            write_json(path, result)
        return result

    def _remedies(self) -> dict[Path, str]:
        """Each file to write, with the advice to give if it is taken."""
        files = {self.folder / RESULT: "Give --out a new folder"} if self.folder else {}
        return files | ({self.json_file: "Give --json a new file"} if self.json_file else {})


NOWHERE = ResultFiles()


def check_new(path: Path, suffix: str) -> None:
    """Refuse to overwrite a calibration, which its owner may have edited or be rendering with."""
    if path.suffix.lower() != suffix:
        raise InvarError(f"--out is a {suffix} file. Name it {path.with_suffix(suffix)}.")
    if path.exists():
        raise InvarError(f"{path} already exists. Give --out a new file, or delete it.")
    _check_writable(path)


def _is_replaceable(path: Path, inputs: Mapping[str, Any]) -> bool:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        _check_writable(path)
        return True
    with suppress(InvarError):
        return path.is_file() and read_json(path).get("inputs") == inputs
    return False


def _check_writable(path: Path) -> None:
    """Fail now, and not after the slow work, if the file's folder is read-only."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()
