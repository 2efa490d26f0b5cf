"""Carrying a mask through a video by feature similarity, and DAVIS's two scores of the result."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from einops import rearrange
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

PREVIOUS = 7
RADIUS = 12  # patches, on each axis
NEIGHBOURS = 5
TEMPERATURE = 0.1
BOUNDARY_TOLERANCE = 0.008  # of the frame's diagonal


def propagate(patches: Iterable[Tensor], first_mask: Tensor) -> Iterator[Tensor]:
    """Each frame's (h, w, D) and the first's (H, W) labels -> (H, W) labels for each later one."""
    frames = (functional.normalize(frame.float(), dim=-1) for frame in patches)
    first = next(frames)
    rows, columns, _ = first.shape
    ids = first_mask.unique()
    shares = functional.adaptive_avg_pool2d(
        (first_mask == ids.view(-1, 1, 1)).float(), (rows, columns)
    )
    anchor = first.flatten(0, 1), rearrange(shares, "c h w -> (h w) c")
    places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).float()
    too_far = torch.cdist(places, places, p=torch.inf) > RADIUS
    recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=PREVIOUS)
    for frame in frames:
        queries = frame.flatten(0, 1)
        keys, labels = (torch.cat(parts) for parts in zip(anchor, *recent, strict=True))
        cosines = (queries @ keys.T).masked_fill(too_far.repeat(1, 1 + len(recent)), -torch.inf)
        best, nearest = cosines.topk(min(NEIGHBOURS, len(keys)))
        shares = torch.einsum("nk,nkc->nc", (best / TEMPERATURE).softmax(dim=1), labels[nearest])
        recent.append((queries, shares))
        grid = rearrange(shares, "(h w) c -> 1 c h w", h=rows)
        yield ids[functional.interpolate(grid, first_mask.shape, mode="bilinear")[0].argmax(dim=0)]


def region_similarity(guess: np.ndarray, truth: np.ndarray) -> float:
    """J: intersection over union, of two (H, W) bool masks."""
    union = (guess | truth).sum()
    return float((guess & truth).sum() / union) if union else 1.0


def boundary_accuracy(guess: np.ndarray, truth: np.ndarray) -> float:
    """F: the harmonic mean of the share of each outline that lies near the other."""
    one, other = (mask & ~ndimage.binary_erosion(mask, border_value=1) for mask in (guess, truth))
    if not (one.any() and other.any()):
        return float(one.any() == other.any())
    tolerance = np.ceil(BOUNDARY_TOLERANCE * np.hypot(*truth.shape))
    precision, recall = (
        (ndimage.distance_transform_edt(~target)[outline] <= tolerance).mean()
        for outline, target in ((one, other), (other, one))
    )
    return float(2 * precision * recall / (precision + recall)) if precision else 0.0
