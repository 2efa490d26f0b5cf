"""A probe's JSON file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from invar.errors import InvarError
from invar.files import read_json


def check_replaceable(path: Path, inputs: dict[str, Any]) -> None:
    """Refuse `path` unless it is new, empty, or holds this very measurement."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    with suppress(InvarError, IsADirectoryError):
        if read_json(path).get("inputs") == inputs:
            return
    raise InvarError(f"{path} already holds something else. Give --json a new file, or delete it.")
