"""Which tars without a manifest are held out: by their names if those are plain, or by pattern."""

import os
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath

from invar.data.shards import SPLITS, urls
from invar.data.shards.listing import CorpusListing
from invar.errors import InvarError

Splits = dict[str, list[str]]  # the tars of each split
Patterns = Mapping[str, Sequence[str]]  # by split

UNCLEAR = "unclear"
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "tests", "testing", "eval", "evaluation"), "test"),
    **dict.fromkeys(("holdout", "heldout"), "test"),
    **dict.fromkeys(("dev", "unseen", "ood", "trainval", "traintest"), UNCLEAR),
}
_FILLER = "shards?|sets?|splits?|data|dataset|pairs|part|chunk|of|v|tar|t?gz|t?bz|t?xz|lzma|t?zst"


def assign_splits(listings: Sequence[CorpusListing], patterns: Patterns | None) -> list[Splits]:
    """Split each listing's tars. A name that may or may not hold a tar out needs a pattern.

    A command that takes no patterns passes None. It trains nothing, so such a tar is not held out.
    """
    takes_patterns = patterns is not None
    patterns = patterns or {}
    roots = [_root(listing) for listing in listings]
    top = len(PurePath(os.path.commonpath(roots)).parts) if roots else 0
    unused = {(split, pattern) for split in patterns for pattern in patterns[split]}
    assigned: list[Splits] = [{split: [] for split in SPLITS} for _ in listings]
    for listing, root, splits in zip(listings, roots, assigned, strict=True):
        for tar in listing.tars:
            parts = _absolute(tar).parts
            matches = _matches(parts[top:], patterns)
            unused -= set(matches)
            split = matches[0][0] if matches else _by_name(parts, top, len(root.parts))
            if split == UNCLEAR and takes_patterns:
                raise InvarError(
                    f"The name of {urls.shown(tar)} leaves open whether it is held out. Say so "
                    "with --data.train, --data.val or --data.test, which take patterns such as "
                    f"'{'/'.join((*parts[top:-1], re.split(r'[0-9]', parts[-1])[0]))}*'."
                )
            splits["train" if split == UNCLEAR else split].append(tar)
    if unused:
        split, pattern = min(unused)
        raise InvarError(
            f"'data.{split}' has '{pattern}', which matches no tar without a manifest. Give a "
            "pattern of a tar's name or folder."
        )
    return assigned


def _absolute(location: str) -> PurePath:
    if urls.is_url(location):
        return PurePath("/", urls.shown(location).partition("://")[2])
    return PurePath(os.path.abspath(location))  # noqa: PTH100 (A link keeps its own name.)


def _root(listing: CorpusListing) -> PurePath:
    """The corpus's folder. For a pattern, it is the folder that holds all of it."""
    location = _absolute(listing.location)
    return PurePath(os.path.commonpath([location, *(_absolute(x).parent for x in listing.tars)]))


def _matches(parts: Sequence[str], patterns: Patterns) -> list[tuple[str, str]]:
    """Each split and pattern that names this tar or a folder of it. Held-out splits come first."""
    names = [*parts, *("/".join(parts[start:]) for start in range(len(parts)))]
    return [
        (split, pattern)
        for split in reversed(SPLITS)
        for pattern in patterns.get(split, ())
        if any(fnmatchcase(name, pattern.rstrip("/")) for name in names)
    ]


def _by_name(parts: Sequence[str], top: int, root: int) -> str:
    """The split that a tar's path names.

    The first `top` parts lead to the folder that holds all of `--data`, and the first `root` parts
    to the tar's own corpus.
    """
    readings = [_read_name(name) for name in parts[root - 1 :]]
    if top == root and (readings[0] == UNCLEAR or any(readings[1:])):
        readings[0] = None  # This folder holds all of the data, so the names inside it decide.
    # Above a corpus, "test" may as well be a user's name as a split's.
    if any(_read_name(name) in ("val", "test") for name in parts[top : root - 1]):
        readings.insert(0, UNCLEAR)
    split = "train"
    for reading in filter(None, readings):
        if split in ("val", "test"):
            if reading == "train":
                return UNCLEAR
        elif split == "train" or reading != "train":
            split = reading
    return split


def _read_name(name: str) -> str | None:
    """The split that one file's or folder's name gives, or UNCLEAR, or None if it has none."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    text = re.sub(r"(h[oe]ld)[\W_]out", r"\1out", text)
    text = re.sub(
        rf"({'|'.join(_SPLIT_WORDS)})({_FILLER})(?![a-z])", r"\1", text
    )  # as in "testset"
    words = [word for word in re.findall("[a-z]+", text) if not re.fullmatch(_FILLER, word)]
    if {"val", "test"} & {_SPLIT_WORDS.get(word) for word in words}:
        words = [word for word in words if word not in ("seen", "unseen", "ood")]
    named = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    if len(named) != 1:
        return UNCLEAR if named else None
    split = named.pop()
    # Before other words, as in "test_tube", these may describe a task and not a split.
    is_plain = split == "train" or "val" in words or words[-1] in _SPLIT_WORDS
    return split if is_plain else UNCLEAR
