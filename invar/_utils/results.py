"""Where a probe's result goes: a JSON file, a folder that also holds its figures, or both."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from invar._utils.files import read_json, write_json
from invar._utils.folders import check_free
from invar.errors import InvarError

RESULT = "result.json"

Result = dict[str, Any]


@dataclass(frozen=True)
class ResultFiles:
    json_file: Path | None = None
    folder: Path | None = None

    def check(self, inputs: dict[str, Any]) -> None:
        """Refuse each place unless it is new, empty, or holds this very measurement."""
        if self.folder:
            check_free(self.folder, RESULT, "result")
        for path, fix in self._files().items():
            if not _is_replaceable(path, inputs):
                raise InvarError(f"{path} already holds something else. {fix}, or delete it.")

    def claim(self, stub: Result) -> None:
        """Mark the folder before figures go into it, so that a run that was stopped can go on."""
        if self.folder and not (self.folder / RESULT).exists():
            write_json(self.folder / RESULT, stub | {"unfinished": True})

    def write(self, result: Result) -> Result:
        for path in self._files():
            write_json(path, result)
        return result

    def _files(self) -> dict[Path, str]:
        files = {self.folder / RESULT: "Give --out a new folder"} if self.folder else {}
        return files | ({self.json_file: "Give --json a new file"} if self.json_file else {})


NOWHERE = ResultFiles()


def _is_replaceable(path: Path, inputs: dict[str, Any]) -> bool:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()  # fail now, and not after the scoring
        return True
    with suppress(InvarError):
        return path.is_file() and read_json(path).get("inputs") == inputs
    return False


def check_new(path: Path, suffix: str) -> None:
    """For a calibration, which its owner may have edited or be rendering with."""
    if path.suffix.lower() != suffix:
        raise InvarError(f"--out is a {suffix} file. Name it {path.with_suffix(suffix)}.")
    if path.exists():
        raise InvarError(f"{path} already exists. Give --out a new file, or delete it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()
