"""A probe's JSON file."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from invar.errors import InvarError
from invar.files import read_json


def check_replaceable(path: Path, inputs: dict[str, Any]) -> None:
    """Refuse `path` unless it is new, empty, or holds this very measurement."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()  # fail now, and not after the scoring
        return
    with suppress(InvarError):
        if path.is_file() and read_json(path).get("inputs") == inputs:
            return
    raise InvarError(f"{path} already holds something else. Give --json a new file, or delete it.")
