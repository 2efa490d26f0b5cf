"""Patch matching: whether a patch's nearest neighbor in another view shows the same place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

FRAME_SIZE = 224
OFFSET = 2  # The two windows are this many patches apart, on both axes.

Encode = Callable[[Tensor], Any]  # It maps uint8 frames to features that have `patches`.


def frame_side(patch_size: int) -> int:
    """The multiple of the patch size that is nearest to `FRAME_SIZE`."""
    return round(FRAME_SIZE / patch_size) * patch_size


def match_across_windows(
    encode: Encode, patch_size: int, clean: Tensor, randomized: Tensor, foreground: Tensor
) -> tuple[Tensor, Tensor]:
    """Match each clean patch in the randomized view, through two offset windows.

    Returns which patches match correctly and which are foreground, both as (B, h, w) bool.
    """
    upper_left, lower_right, overlap = offset_windows(patch_size)
    query = encode(clean[upper_left]).patches
    target = encode(randomized[lower_right]).patches
    is_foreground = patch_majority(foreground[overlap], patch_size)
    return correct_matches(query, target, OFFSET), is_foreground.to(query.device)


def offset_windows(patch_size: int) -> list[tuple[slice, ...]]:
    """Index (B, H, W, ...) frames by the upper-left window, the lower-right, and their overlap.

    The windows are cut before encoding, so that position embeddings cannot give a match away.
    """
    shift = OFFSET * patch_size
    spans = slice(None, -shift), slice(shift, None), slice(shift, -shift)
    return [(slice(None), span, span) for span in spans]


def correct_matches(query: Tensor, target: Tensor, offset: int = 0) -> Tensor:
    """Whether each patch of `query` in the overlap is nearest to its counterpart in `target`.

    Both are (B, h, w, D), and all of `target` is searched. Its window begins `offset` patches
    below and to the right of `query`'s. Returns (B, h - offset, w - offset) bool, laid out as
    `query[:, offset:, offset:]`.
    """
    _, rows, columns, _ = target.shape
    query = functional.normalize(query[:, offset:, offset:].float(), dim=-1)
    target = functional.normalize(target.float(), dim=-1).flatten(1, 2)
    nearest = torch.einsum("bhwd,bnd->bhwn", query, target).argmax(dim=-1)
    indices = torch.arange(rows * columns, device=query.device).view(rows, columns)
    return nearest == indices[: rows - offset, : columns - offset]


def patch_majority(mask: Tensor, patch_size: int) -> Tensor:
    """The patches that are over half inside the mask: (B, H, W) bool -> (B, h, w) bool."""
    return functional.avg_pool2d(mask.float(), patch_size) > 0.5


def nearest_patches(query: Tensor, target: Tensor) -> Tensor:
    """For each patch of `query`, the flat index of its nearest in `target`. Both are (h, w, D)."""
    query, target = (functional.normalize(x.flatten(0, 1).float(), dim=-1) for x in (query, target))
    return (query @ target.T).argmax(dim=1)


def patch_centers(rows: int, columns: int) -> Tensor:
    """Each patch's x and y, as shares of the frame's width and height: (rows * columns, 2)."""
    y, x = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T + 0.5
    return torch.stack([x / columns, y / rows], dim=1)


def mutual_matches(first: Tensor, second: Tensor, count: int) -> Tensor:
    """The centers of up to `count` mutual nearest neighbors in two frames: (matches, 2, 2).

    The most salient come first, and non-maximum suppression drops those that touch a better one.
    """
    forward = nearest_patches(first, second)
    backward = nearest_patches(second, first)
    mutual = torch.nonzero(backward[forward] == torch.arange(len(forward)))[:, 0]
    salience = _salience(first)[mutual] * _salience(second)[forward[mutual]]
    starts, ends = (patch_centers(*patches.shape[:2]) for patches in (first, second))
    grid = torch.tensor([first.shape[1], first.shape[0]])
    kept: list[int] = []
    for index in mutual[salience.argsort(descending=True)].tolist():
        if (((starts[kept] - starts[index]) * grid).norm(dim=1) > 1.5).all():
            kept.append(index)
    return torch.stack([starts[kept], ends[forward[kept]]], dim=1)[:count]


def _salience(patches: Tensor) -> Tensor:
    """Each patch's cosine distance from the frame's median patch."""
    flat = patches.flatten(0, 1).float()
    return 1 - functional.cosine_similarity(flat, flat.median(dim=0, keepdim=True).values)
