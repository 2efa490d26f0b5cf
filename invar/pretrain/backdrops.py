"""Pictures to paste behind and over the foreground: rendered rooms, and the user's photographs."""

from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from PIL import Image
from torch import Tensor
from torch.nn import functional

from invar.data.shards.sample import CorruptDataError, center_square
from invar.errors import InvarError
from invar.pretrain.loader.real_frames import RealFrames

SIDE = 224
ROOMS = Path(__file__).with_name("rooms.jpg")  # a grid of views, from benchmarks/rooms.py
MAX_PHOTOS = 2000  # 300 MB on the training device


def load_rooms() -> Tensor:
    """Load the rendered rooms, as (N, SIDE, SIDE, 3) uint8.

    They are rendered as the foreground is, so "rendered or photographed?" is not a clue to what
    must be erased. With that clue, a run can learn to erase the real robot too.
    """
    with Image.open(ROOMS) as grid:
        pixels = torch.from_numpy(np.array(grid))
    return rearrange(pixels, "(rows h) (columns w) c -> (rows columns) h w c", h=SIDE, w=SIDE)


def load_photos(photos: RealFrames) -> Tensor:
    """Load at most `MAX_PHOTOS`, evenly spaced by name, as (N, SIDE, SIDE, 3) uint8."""
    indices = np.unique(np.linspace(0, photos.count - 1, MAX_PHOTOS).round().astype(int))
    try:
        squares = [center_square(photos.read(index).clean(), SIDE) for index in indices]
    except CorruptDataError as error:
        raise InvarError(f"In {photos.location}, {error.reason}. Replace or remove it.") from None
    return torch.from_numpy(np.stack(squares))


def smooth_noise(count: int, cells: int, seed: int) -> Tensor:
    """(count, SIDE, SIDE, 1): Gaussian random fields that vary over about SIDE / cells pixels."""
    coarse = torch.randn(count, 1, cells, cells, generator=torch.Generator().manual_seed(seed))
    return functional.interpolate(coarse, SIDE, mode="bicubic").movedim(1, -1)
