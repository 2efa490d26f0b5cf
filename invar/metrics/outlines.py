"""Whether the outlines of renders lie on the edges of the real frames that they should match."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

MAX_SHIFT = 12  # px
MAX_OFFSET = 3.5  # px
MIN_SCORE = 0.11
MIN_POINTS = 30
MAX_POINTS = 6000
MIN_MOVING_SHARE = 0.2
NOISE_GRADIENT = 2.0  # In gray levels a pixel. Weaker gradients are sensor and JPEG noise.


@dataclass(frozen=True)
class OutlineFit:
    """How well rendered outlines agree with the edges of real frames.

    Attributes:
        fits: Whether the outlines lie on the frames' edges.
        offset: The length (px) of the shift that best aligns them. The search ends at `MAX_SHIFT`
            along each axis. It is NaN where the masks have no outline.
        score: The mean agreement in orientation between outline and edge, above chance. It is 0
            for unrelated images, and nears 1 for sharp edges on a plain background.
    """

    fits: bool
    offset: float
    score: float


def edge_field(frame: np.ndarray) -> np.ndarray:
    """Each pixel's edge, as (H, W) complex: its strength from 0 to 1, at twice its angle.

    Doubling the angle makes dark-on-light and light-on-dark edges equal, and lets clutter cancel.
    Strength is relative to the neighborhood, so a white arm on a white wall still counts.
    """
    pixels = frame.astype(np.float32)
    grad_x = ndimage.gaussian_filter(pixels, 0.7, order=(0, 1), axes=(0, 1))
    grad_y = ndimage.gaussian_filter(pixels, 0.7, order=(1, 0), axes=(0, 1))
    field = ((grad_x + 1j * grad_y) ** 2).mean(axis=2)
    energy = np.abs(field)
    return field / (energy + ndimage.uniform_filter(energy, 7) + NOISE_GRADIENT**2)


def outline_fit(frames: np.ndarray, masks: np.ndarray) -> OutlineFit:
    """Compare (N, H, W, 3) uint8 real frames with the (N, H, W) foreground of their renders."""
    masks = masks.astype(bool)
    within_frame = ndimage.generate_binary_structure(2, 1)[None]
    outlines = masks & ndimage.binary_dilation(~masks, within_frame)
    if outlines.sum() < MIN_POINTS:
        return OutlineFit(False, float("nan"), 0.0)
    edges = np.stack([edge_field(frame) for frame in frames])

    # A robot's base fits whatever the states are, so moving parts decide where there are any.
    nearby = ndimage.maximum_filter(outlines, (1, 3, 3))
    moving = outlines & (nearby.mean(axis=0) <= 0.5)
    if moving.sum() >= max(MIN_POINTS, MIN_MOVING_SHARE * outlines.sum()):
        outlines = moving
        edges = (edges - edges.mean(axis=0)) * len(edges) / (len(edges) - 1)

    scores = _scores_by_shift(edges, masks, outlines)
    best = np.array(np.unravel_index(scores.argmax(), scores.shape))
    offset = float(np.linalg.norm(best - MAX_SHIFT))
    score = float(scores.max() - np.median(scores))
    return OutlineFit(offset <= MAX_OFFSET and score >= MIN_SCORE, offset, score)


def _scores_by_shift(edges: np.ndarray, masks: np.ndarray, outlines: np.ndarray) -> np.ndarray:
    """The mean agreement at each shift of the outlines, with no shift in the middle."""
    points = np.argwhere(outlines)
    frame, row, column = points[:: math.ceil(len(points) / MAX_POINTS)].T
    filled = masks.astype(np.float32)
    grad_x = ndimage.gaussian_filter(filled, 1.0, order=(0, 1), axes=(1, 2))[frame, row, column]
    grad_y = ndimage.gaussian_filter(filled, 1.0, order=(1, 0), axes=(1, 2))[frame, row, column]
    orientation = np.exp(-2j * np.arctan2(grad_y, grad_x)).astype(np.complex64)
    padded = np.pad(edges, ((0, 0), (MAX_SHIFT, MAX_SHIFT), (MAX_SHIFT, MAX_SHIFT)))
    side = 2 * MAX_SHIFT + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axis=(1, 2))
    return np.tensordot(orientation, windows[frame, row, column], 1).real / len(frame)
