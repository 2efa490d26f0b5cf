"""Whether a view is worth writing. Each check returns a reason to reject it, or None."""

import numpy as np

MIN_FOREGROUND = 0.01
MAX_FOREGROUND = 0.98


def check_mask(foreground: np.ndarray) -> str | None:
    if foreground.mean() < MIN_FOREGROUND:
        return "empty"
    return "blocked" if foreground.mean() > MAX_FOREGROUND else None


def check_exposure(image: np.ndarray) -> str | None:
    coarse = image[::4, ::4]
    if (coarse.max(axis=-1) < 12).mean() > 0.98:
        return "black"
    return "blown out" if (coarse.min(axis=-1) > 245).mean() > 0.98 else None
