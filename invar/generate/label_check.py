"""Whether a pair is worth writing. Each check returns a reason to reject it, or None."""

import numpy as np

from invar.sim.randomization import RenderedView
from invar.sim.randomization.factor import CameraShot

MIN_FOREGROUND = 0.01
MAX_FOREGROUND = 0.98
MOSTLY = 0.98


def check_shot(shot: CameraShot) -> str | None:
    share = shot.foreground.mean()
    return "empty" if share < MIN_FOREGROUND else "blocked" if share > MAX_FOREGROUND else None


def check_view(shot: CameraShot, view: RenderedView) -> str | None:
    """Every part of the robot and every object must be on exactly the pixels of the clean view."""
    changed = view.mask != shot.mask
    is_foreground = shot.renderer.scene.is_foreground
    if shot.foreground[changed].any() or is_foreground[view.mask[changed]].any():
        return "misaligned"
    coarse = view.image[::4, ::4]
    if np.mean(coarse.max(axis=-1) < 12) > MOSTLY:
        return "black"
    return "blown out" if np.mean(coarse.min(axis=-1) > 245) > MOSTLY else None
