"""Refusing data in which a tar or a pair is both trained on and held out."""

from collections.abc import Sequence

import numpy as np

from invar.data.shards import urls
from invar.errors import InvarError
from invar.pretrain.loader.parts import ScannedShard, SourcePart


def check_disjoint(train: Sequence[SourcePart], held_out: Sequence[SourcePart]) -> None:
    """Compare whole tars by their hashes, and the pairs of those that have been scanned."""
    by_hash = {part.sha256: part for part in held_out if part.count}
    scanned = [part for part in held_out if isinstance(part, ScannedShard)]
    pairs = np.unique(np.concatenate([np.empty(0, np.uint64), *(p.pair_hashes for p in scanned)]))
    for part in train:
        if copy := by_hash.get(part.sha256):
            raise _leak(part, copy, "are the same tar")
        if isinstance(part, ScannedShard) and len(pairs):
            nearest = pairs[np.searchsorted(pairs, part.pair_hashes) % len(pairs)]
            if len(shared := part.pair_hashes[nearest == part.pair_hashes]):
                other = next(other for other in scanned if shared[0] in other.pair_hashes)
                count = np.isin(shared, other.pair_hashes).sum()
                raise _leak(part, other, f"have {count} pair(s) in common")


def _leak(train: SourcePart, held_out: SourcePart, relation: str) -> InvarError:
    return InvarError(
        f"{urls.shown(train.location)}, which would be trained on, and "
        f"{urls.shown(held_out.location)}, which is held out, {relation}. Scores on that split "
        "would be too high. Keep each pair in one split."
    )
