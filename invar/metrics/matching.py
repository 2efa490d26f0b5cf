"""Whether a patch's nearest neighbour in another view is the same place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

FRAME_SIZE = 224
OFFSET = 2  # patches between the two windows, on both axes

Encode = Callable[[Tensor], Any]  # from uint8 frames to features that have `patches`


def frame_side(patch_size: int) -> int:
    return round(FRAME_SIZE / patch_size) * patch_size


def match_across_windows(
    encode: Encode, patch_size: int, clean: Tensor, randomized: Tensor, foreground: Tensor
) -> tuple[Tensor, Tensor]:
    """Which patches find their place, and which are foreground: both (B, h, w) bool."""
    # Windows are cut from the pixels, so that a place has another position in each.
    shift = OFFSET * patch_size
    upper_left = encode(clean[:, :-shift, :-shift]).patches
    lower_right = encode(randomized[:, shift:, shift:]).patches
    shared = mostly(foreground[:, shift:-shift, shift:-shift], patch_size)
    return finds_own_place(upper_left, lower_right, OFFSET), shared.to(upper_left.device)


def finds_own_place(query: Tensor, target: Tensor, offset: int = 0) -> Tensor:
    """Search all of `target` for each patch of `query` that both hold. Both are (B, h, w, D).

    `target`'s window begins `offset` patches below and to the right of `query`'s. Returns
    (B, h - offset, w - offset) bool, laid out as `query[:, offset:, offset:]`.
    """
    _, rows, columns, _ = target.shape
    query = functional.normalize(query[:, offset:, offset:].float(), dim=-1)
    target = functional.normalize(target.float(), dim=-1).flatten(1, 2)
    nearest = torch.einsum("bhwd,bnd->bhwn", query, target).argmax(dim=-1)
    places = torch.arange(rows * columns, device=query.device).view(rows, columns)
    return nearest == places[: rows - offset, : columns - offset]


def mostly(mask: Tensor, patch_size: int) -> Tensor:
    """(B, H, W) bool -> (B, h, w) bool: the patches that are over half inside the mask."""
    return functional.avg_pool2d(mask.float(), patch_size) > 0.5
