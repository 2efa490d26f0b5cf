"""A camera's response, measured from its frames. They are (H, W, 3) uint8."""

from collections.abc import Iterable

import numpy as np
from einops import rearrange
from scipy.optimize import nnls

QUANTILES = np.linspace(0.02, 0.98, 49)
GAIN_LIMITS = (0.4, 2.5)
BLOCK = 8
LEVELS = 16
MIN_BLOCKS = 30
CLIPPED = 0.03  # of white. Nearer to either end, clipping has taken some of the noise.


def fit_grade(simulated: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's gain and offset, from the line through the quantiles of the two."""
    x, y = (np.quantile(side.reshape(-1, 3), QUANTILES, axis=0) / 255 for side in (simulated, real))
    unclipped = (x > 0) & (x < 1) & (y > 0) & (y < 1)
    weights = unclipped + 1e-6
    x_mean, y_mean = (np.average(side, axis=0, weights=weights) for side in (x, y))
    spread = (weights * (x - x_mean) ** 2).sum(axis=0)
    slope = (weights * (x - x_mean) * (y - y_mean)).sum(axis=0) / spread.clip(min=1e-9)
    gain = np.where(spread > 1e-4, slope, 1).clip(*GAIN_LIMITS)
    return gain, y_mean - gain * x_mean


def fit_noise(neighbours: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float]:
    """a and b of variance = a * mean + b, from how the stillest blocks differ between frames."""
    parts = []
    for pair in neighbours:
        one, other = map(_blocks, pair)
        change = one - other
        # The mean of Gaussian noise says nothing of its variance, so choosing by it is fair.
        moved = np.abs(change.mean(axis=1))
        still = moved <= np.median(moved) if len(moved) else moved > 0
        parts.append([(one + other)[still].mean(axis=1) / 2, change[still].var(axis=1, ddof=1) / 2])
    means, variances = np.concatenate(parts, axis=1)
    level = np.where(np.abs(means - 0.5) < 0.5 - CLIPPED, (means * LEVELS).astype(int), -1)
    groups = [level == index for index in range(LEVELS) if (level == index).sum() >= MIN_BLOCKS]
    if not groups:
        return 0.0, 0.0
    x, y = (
        np.array([np.median(values[group]) for group in groups]) for values in (means, variances)
    )
    if len(groups) == 1:
        return 0.0, float(y[0])
    weights = np.sqrt([group.sum() for group in groups])
    (shot, read), _ = nnls(np.column_stack([x * weights, weights]), y * weights)
    return float(shot), float(read)


def _blocks(frame: np.ndarray) -> np.ndarray:
    rows, columns = (side // BLOCK * BLOCK for side in frame.shape[:2])
    whole = frame[:rows, :columns].astype(np.float32) / 255
    return rearrange(whole, "(h y) (w x) c -> (h w c) (y x)", y=BLOCK, x=BLOCK)


def restlessness(frames: np.ndarray) -> float:
    """The share of the frames' contrast that their median lacks. Near 1, the view moves."""
    thinned = frames[:, ::4, ::4].astype(np.float32)
    views = np.concatenate([thinned, np.median(thinned, axis=0, keepdims=True)])
    centred = views - np.median(views, axis=(1, 2), keepdims=True)  # exposure may drift
    left = np.median(np.abs(centred[:-1] - centred[-1]))
    return float(left / max(np.median(np.abs(centred[:-1])), 4))
