"""Part ids: a segmentation in which each link or object has the same number in every scene."""

import zlib
from contextlib import suppress

import numpy as np
from PIL import Image

from invar.data.shards import Sample
from invar.data.shards.sample import FOREGROUND_ROLES

IGNORED = -1  # In a real frame, an object that was not tracked may lie here.
SCENERY = 0
UNKNOWN = 1  # A sample with no mask has this everywhere, and all of it counts as foreground.
NUM_PART_IDS = 4096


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
                table[int(mask_id)] = UNKNOWN + 1 + zlib.crc32(name) % (NUM_PART_IDS - UNKNOWN - 1)
        if (mask := sample.mask()).ndim == 2:
            return table[mask]
    return None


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
