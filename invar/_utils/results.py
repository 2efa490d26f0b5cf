"""Where a probe's result goes: a JSON file, a folder that also holds its charts, or both."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from invar._utils.files import Record, read_json, write_json
from invar._utils.folders import LOCK, check_free, sole_file_writer, sole_writer
from invar.errors import InvarError

RESULT = "result.json"


@dataclass(frozen=True)
class ResultFiles:
    """The destinations of a result: the file of `--json` and the folder of `--out`, if given."""

    json_file: Path | None = None
    folder: Path | None = None

    def check(self, inputs: Mapping[str, Any]) -> None:
        """Refuse a destination unless it is new, empty, or holds a result of the same inputs."""
        if self.folder:
            check_free(self.folder, RESULT, "result")
        for path in self._remedies():
            self._check_file(path, inputs)

    def lock(self) -> AbstractContextManager[None]:
        """Hold the folder against other commands, while its result and pictures are written."""
        if not self.folder:
            return nullcontext()
        check_free(self.folder, RESULT, "result")
        return sole_writer(self.folder / LOCK, self.folder, keep=False)

    def mark_unfinished(self, stub: Mapping[str, Any]) -> None:
        """Mark the folder as ours before pictures go into it, so that a stopped run can resume."""
        if self.folder and (self.folder / RESULT).exists():
            self._check_file(self.folder / RESULT, stub["inputs"])
        elif self.folder:
            self._write_file(self.folder / RESULT, {**stub, "unfinished": True})

    def write(self, result: Record) -> Record:
        for path in self._remedies():
            self._write_file(path, result)
        return result

    def _write_file(self, path: Path, content: Mapping[str, Any]) -> None:
        """Another command may have taken the file since `check`, and its result must stay."""
        with sole_file_writer(path):
            self._check_file(path, json.loads(json.dumps(content.get("inputs"))))
            write_json(path, content)

    def _check_file(self, path: Path, inputs: Mapping[str, Any]) -> None:
        if not _is_replaceable(path, inputs):
            remedy = self._remedies()[path]
            raise InvarError(f"{path} already holds something else. {remedy}, or delete it.")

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
