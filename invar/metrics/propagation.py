"""Label propagation through a video, as in DINO, and the J and F scores of DAVIS."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from einops import rearrange
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

CONTEXT_FRAMES = 7
RADIUS = 12  # patches, on each axis
NEIGHBORS = 5
TEMPERATURE = 0.1
BOUNDARY_TOLERANCE = 0.008  # of the frame's diagonal


def propagate(patches: Iterable[Tensor], first_mask: Tensor) -> Iterator[Tensor]:
    """Yield (H, W) labels for each frame after the first, from every frame's (h, w, D) patches.

    A patch takes the labels of its nearest neighbors in the first frame and the latest few.
    """
    frames = (functional.normalize(frame.float(), dim=-1) for frame in patches)
    first = next(frames)
    rows, columns, _ = first.shape
    ids = first_mask.unique()
    one_hot = (first_mask == ids.view(-1, 1, 1)).float()
    probs = functional.adaptive_avg_pool2d(one_hot, (rows, columns))
    anchor = first.flatten(0, 1), rearrange(probs, "c h w -> (h w) c")
    positions = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).float()
    too_far = torch.cdist(positions, positions, p=torch.inf) > RADIUS
    recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=CONTEXT_FRAMES)
    for frame in frames:
        queries = frame.flatten(0, 1)
        keys, labels = (torch.cat(parts) for parts in zip(anchor, *recent, strict=True))
        cosines = (queries @ keys.T).masked_fill(too_far.repeat(1, 1 + len(recent)), -torch.inf)
        best, nearest = cosines.topk(min(NEIGHBORS, len(keys)))
        probs = torch.einsum("nk,nkc->nc", (best / TEMPERATURE).softmax(dim=1), labels[nearest])
        recent.append((queries, probs))
        grid = rearrange(probs, "(h w) c -> 1 c h w", h=rows)
        yield ids[functional.interpolate(grid, first_mask.shape, mode="bilinear")[0].argmax(dim=0)]


def region_similarity(predicted: np.ndarray, truth: np.ndarray) -> float:
    """J: the intersection over union of two (H, W) bool masks."""
    union = (predicted | truth).sum()
    return float((predicted & truth).sum() / union) if union else 1.0


def boundary_accuracy(predicted: np.ndarray, truth: np.ndarray) -> float:
    """F: the F-measure of two outlines, whose pixels match if they lie within a tolerance."""
    found, true = (x & ~ndimage.binary_erosion(x, border_value=1) for x in (predicted, truth))
    if not (found.any() and true.any()):
        return float(found.any() == true.any())
    tolerance = np.ceil(BOUNDARY_TOLERANCE * np.hypot(*truth.shape))
    precision = (ndimage.distance_transform_edt(~true)[found] <= tolerance).mean()
    recall = (ndimage.distance_transform_edt(~found)[true] <= tolerance).mean()
    return float(2 * precision * recall / (precision + recall)) if precision else 0.0
