"""Whether a pair is worth writing. Each check returns a reason to reject it, or None."""

import numpy as np

from invar.sim.randomization import CameraShot, RenderedView

MIN_FOREGROUND = 0.01
MAX_FOREGROUND = 0.98
MAX_CLIPPED = 0.98  # The share of the pixels that may be black, or blown out.


def check_shot(shot: CameraShot) -> str | None:
    share = shot.foreground.mean()
    return "empty" if share < MIN_FOREGROUND else "blocked" if share > MAX_FOREGROUND else None


def check_views(shot: CameraShot, views: list[RenderedView]) -> str | None:
    """Check each view's exposure, and that its foreground is on exactly the clean view's pixels."""
    is_foreground = shot.renderer.scene.is_foreground
    for view in views:
        changed = view.mask != shot.mask
        if shot.foreground[changed].any() or is_foreground[view.mask[changed]].any():
            return "misaligned"
        coarse = view.image[::4, ::4]
        if np.mean(coarse.max(axis=-1) < 12) > MAX_CLIPPED:
            return "black"
        if np.mean(coarse.min(axis=-1) > 245) > MAX_CLIPPED:
            return "blown out"
    return None
