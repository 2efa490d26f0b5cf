"""Recognizing data that was trained on, by 64-bit hashes of its content."""

import hashlib
import heapq
from collections.abc import Iterable

from invar.data.shards.sample import Sample

HASH_DIGITS = 16
MAX_KEPT = 4096


def pair_hash(sample: Sample) -> str:
    """A hash of a pair's clean view and first randomized view, whatever its key or its record."""
    digest = hashlib.sha256()
    for prefix in ("clean", "rand"):
        if names := [name for name in sample.files if name.startswith(prefix)]:
            digest.update(sample.files[min(names, key=lambda name: name.partition(".")[0])])
    return digest.hexdigest()[:HASH_DIGITS]


def combined_hash(hashes: Iterable[str]) -> str:
    """A hash of these hashes and their order."""
    return hashlib.sha256(" ".join(hashes).encode()).hexdigest()[:HASH_DIGITS]


def sketch(hashes: Iterable[str]) -> list[str]:
    """The `MAX_KEPT` smallest hashes: all of a small set, and a uniform sample of a large one."""
    return heapq.nsmallest(MAX_KEPT, (digest[:HASH_DIGITS] for digest in hashes if digest))
