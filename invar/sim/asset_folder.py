"""A user's folder of files, such as photographs or meshes, divided among the splits."""

import hashlib
import os
import re
from collections import Counter
from functools import cached_property
from pathlib import Path

from invar._utils.files import list_files
from invar.errors import InvarError

MAX_FILES = 100_000
HELD_OUT_SHARE = 0.1  # The share of the families that val gets, and likewise test.
MIN_FAMILIES = 5


class AssetFolder:
    """A folder's files, by split. Similar files form a family, which stays within one split."""

    def __init__(self, folder: str, suffixes: tuple[str, ...], field: str) -> None:
        self.folder = Path(folder).expanduser()
        if not self.folder.is_dir():
            raise InvarError(f"'{field}' is {self.folder}, which is not a folder. Check the path.")
        self.names = list_files(self.folder, suffixes, MAX_FILES)
        if len(self.names) < 3:
            raise InvarError(
                f"{self.folder} holds {len(self.names)} files ending in {', '.join(suffixes)}. "
                f"'{field}' needs at least three, since val and test each hold one back."
            )
        self.splits = _divide(self.names)

    @cached_property
    def hash(self) -> str:
        """A hash of the files' names and contents."""
        digest = hashlib.sha256()
        for name in self.names:
            with (self.folder / name).open("rb") as file:
                digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:16]


def _families(names: list[str]) -> dict[str, str]:
    """Each file's family.

    Files group by first word, so that wood_01 and Wood12 go together. If that gives too few
    families they group by folder, and failing that each file is its own family.
    """
    by_word = {name: re.split(r"[\d_ -]", Path(name).stem.lower())[0] for name in names}
    by_folder = {name: name.partition("/")[0] for name in names}
    for family in (by_word, by_folder):
        sizes = Counter(family.values())
        if len(sizes) >= MIN_FAMILIES and max(sizes.values()) <= len(names) / 2:
            return family
    return {name: name for name in names}


def _divide(names: list[str]) -> dict[str, list[str]]:
    """Assign whole families to the splits."""
    family = _families(names)
    order = sorted(
        set(family.values()), key=lambda name: hashlib.sha256(os.fsencode(name)).digest()
    )
    held_out = max(1, round(HELD_OUT_SHARE * len(order)))
    groups = {
        "val": order[:held_out],
        "test": order[held_out : 2 * held_out],
        "train": order[2 * held_out :],
    }
    split_of = {name: split for split, members in groups.items() for name in members}
    return {split: [n for n in names if split_of[family[n]] == split] for split in groups}
