"""Part ids: a segmentation in which each link or object has the same number in every scene."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from enum import IntEnum
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from invar.data.shards import Sample
from invar.data.shards.sample import FOREGROUND_ROLES

IGNORED = -1  # In a real frame, an object that was not tracked may lie here.
SCENERY = 0
UNKNOWN = 1  # A sample with no mask has this everywhere, and all of it counts as foreground.
NUM_PART_IDS = 4096


class PartKind(IntEnum):
    """What a part is, in terms that all scenes share. It is the remainder of the part's id."""

    OBJECT = 0
    ROBOT = 1  # A part of a robot that is on no arm.
    FINGER = 2
    HAND = 3
    WRIST = 4
    FOREARM = 5
    UPPER_ARM = 6
    BASE = 7


# The sections of an arm, by the number of joints between them and its hand.
ARM_SECTIONS = {
    -1: PartKind.FINGER,
    0: PartKind.HAND,
    1: PartKind.WRIST,
    2: PartKind.FOREARM,
    3: PartKind.FOREARM,
    4: PartKind.UPPER_ARM,
    5: PartKind.UPPER_ARM,
}


def part_ids(sample: Sample) -> np.ndarray | None:
    """(H, W) int16 ids, from a hash of each part's name, since mask ids differ between scenes."""
    if not sample.has_mask:
        return None
    with suppress(AttributeError, LookupError, TypeError, ValueError):  # a foreign kind of mask
        table = np.full(2**16, SCENERY, np.int16)
        for mask_id, part in sample.record["mask_ids"].items():
            if part.get("ignored"):
                table[int(mask_id)] = IGNORED
            elif part["role"] in FOREGROUND_ROLES or part.get("protected"):
                name = str(part.get("name", mask_id)).encode(errors="replace")
                slot = 1 + zlib.crc32(name) % (NUM_PART_IDS // len(PartKind) - 1)
                table[int(mask_id)] = slot * len(PartKind) + _kind(part)
        if (mask := sample.mask()).ndim == 2:
            return table[mask]
    return None


def part_kinds(ids: Tensor) -> Tensor:
    """The `PartKind` of each id, or -1 where it names no part."""
    return (ids % len(PartKind)).where(ids > UNKNOWN, -1)


def _kind(part: Mapping[str, Any]) -> PartKind:
    if part["role"] != "robot":
        return PartKind.OBJECT
    if "joints_to_tool" not in part:
        return PartKind.ROBOT
    return ARM_SECTIONS.get(part["joints_to_tool"], PartKind.BASE)


def foreground_point(ids: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Sample a pixel (x, y) on a random part. A finger is chosen as often as a forearm."""
    parts = np.unique(ids[ids > SCENERY])
    if not len(parts):
        return None
    return rng.choice(np.argwhere(ids == rng.choice(parts)))[::-1] + 0.5


def crop_square_mask(ids: np.ndarray, size: int, offset: float) -> np.ndarray:
    """Cut the ids as `crop_square` cuts a picture, but without interpolating them."""
    side = min(ids.shape)
    top, left = (offset * (length - side) for length in ids.shape)
    image = Image.fromarray(ids.astype(np.int32))
    box = (left, top, left + side, top + side)
    return np.asarray(image.resize((size, size), Image.Resampling.NEAREST, box), np.int16)
