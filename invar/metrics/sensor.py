"""A camera's color response and noise, estimated from its (H, W, 3) uint8 frames."""

from collections.abc import Iterable

import numpy as np
from einops import rearrange
from scipy.optimize import nnls

QUANTILES = np.linspace(0.02, 0.98, 49)
GAIN_LIMITS = (0.4, 2.5)
BLOCK = 8
LEVELS = 16
MIN_BLOCKS = 30
CLIP_MARGIN = 0.03  # Within this share of black or white, clipping removes some of the noise.


def fit_color_grade(simulated: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit each channel's gain and offset, by a line through the quantiles of the two sides."""
    x, y = (np.quantile(side.reshape(-1, 3), QUANTILES, axis=0) / 255 for side in (simulated, real))
    unclipped = (x > 0) & (x < 1) & (y > 0) & (y < 1)
    weights = unclipped + 1e-6
    x_mean, y_mean = (np.average(side, axis=0, weights=weights) for side in (x, y))
    variance = (weights * (x - x_mean) ** 2).sum(axis=0)
    slope = (weights * (x - x_mean) * (y - y_mean)).sum(axis=0) / variance.clip(min=1e-9)
    gain = np.where(variance > 1e-4, slope, 1).clip(*GAIN_LIMITS)
    return gain, y_mean - gain * x_mean


def fit_noise(frame_pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float]:
    """Fit Poisson-Gaussian noise, variance = shot * mean + read. Returns (shot, read).

    The noise is measured as the difference of consecutive frames, in the blocks that move least.
    """
    parts = []
    for pair in frame_pairs:
        first, second = map(_blocks, pair)
        change = first - second
        # The mean of Gaussian noise says nothing of its variance, so choosing by it is fair.
        moved = np.abs(change.mean(axis=1))
        still = moved <= np.median(moved) if len(moved) else moved > 0
        brightness = (first + second)[still].mean(axis=1) / 2
        parts.append([brightness, change[still].var(axis=1, ddof=1) / 2])
    means, variances = np.concatenate(parts, axis=1)
    level = np.where(np.abs(means - 0.5) < 0.5 - CLIP_MARGIN, (means * LEVELS).astype(int), -1)
    groups = [level == index for index in range(LEVELS) if (level == index).sum() >= MIN_BLOCKS]
    if not groups:
        return 0.0, 0.0
    x = np.array([np.median(means[group]) for group in groups])
    y = np.array([np.median(variances[group]) for group in groups])
    if len(groups) == 1:
        return 0.0, float(y[0])
    weights = np.sqrt([group.sum() for group in groups])
    (shot, read), _ = nnls(np.column_stack([x * weights, weights]), y * weights)
    return float(shot), float(read)


def _blocks(frame: np.ndarray) -> np.ndarray:
    rows, columns = (side // BLOCK * BLOCK for side in frame.shape[:2])
    whole = frame[:rows, :columns].astype(np.float32) / 255
    return rearrange(whole, "(h y) (w x) c -> (h w c) (y x)", y=BLOCK, x=BLOCK)


def view_motion(frames: np.ndarray) -> float:
    """How much the view moves, from 0 to about 1: the contrast that the median frame lacks."""
    subsampled = frames[:, ::4, ::4].astype(np.float32)
    views = np.concatenate([subsampled, np.median(subsampled, axis=0, keepdims=True)])
    centered = views - np.median(views, axis=(1, 2), keepdims=True)  # The exposure may drift.
    residual = np.median(np.abs(centered[:-1] - centered[-1]))
    return float(residual / max(np.median(np.abs(centered[:-1])), 4))
