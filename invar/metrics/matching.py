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
    upper_left, lower_right, shared = windows(patch_size)
    query, target = encode(clean[upper_left]).patches, encode(randomized[lower_right]).patches
    counted = mostly(foreground[shared], patch_size)
    return finds_own_place(query, target, OFFSET), counted.to(query.device)


def windows(patch_size: int) -> list[tuple[slice, ...]]:
    """Indices into frames, (B, H, W, ...): the upper left, the lower right, and what both hold.

    They are cut from the pixels, so that a place has another position in each.
    """
    shift = OFFSET * patch_size
    spans = slice(None, -shift), slice(shift, None), slice(shift, -shift)
    return [(slice(None), span, span) for span in spans]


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


def nearest_patches(query: Tensor, target: Tensor) -> Tensor:
    """Two (h, w, D) -> for each patch of `query`, the flat index of its nearest in `target`."""
    query, target = (functional.normalize(x.flatten(0, 1).float(), dim=-1) for x in (query, target))
    return (query @ target.T).argmax(dim=1)


def patch_centres(rows: int, columns: int) -> Tensor:
    """(rows * columns, 2): x and y, as shares of the frame's width and height."""
    y, x = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T + 0.5
    return torch.stack([x / columns, y / rows], dim=1)


def mutual_matches(one: Tensor, other: Tensor, count: int) -> Tensor:
    """(at most `count`, 2, 2): the centres of patches that are each other's nearest.

    Those that stand out most from the rest of their frames come first, and none are neighbours.
    """
    there, back = nearest_patches(one, other), nearest_patches(other, one)
    mutual = torch.nonzero(back[there] == torch.arange(len(there)))[:, 0]
    standing_out = _salience(one)[mutual] * _salience(other)[there[mutual]]
    starts, ends = patch_centres(*one.shape[:2]), patch_centres(*other.shape[:2])
    grid, kept = torch.tensor([one.shape[1], one.shape[0]]), torch.zeros(0, dtype=torch.long)
    for index in mutual[standing_out.argsort(descending=True)]:
        if (((starts[kept] - starts[index]) * grid).norm(dim=1) > 1.5).all():
            kept = torch.cat([kept, index[None]])
    return torch.stack([starts[kept], ends[there[kept]]], dim=1)[:count]


def _salience(patches: Tensor) -> Tensor:
    flat = patches.flatten(0, 1).float()
    return 1 - functional.cosine_similarity(flat, flat.median(dim=0, keepdim=True).values)
