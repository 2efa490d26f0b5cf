"""Whether a pair is worth writing. Each check returns a reason to reject it, or None."""

import numpy as np

from invar.sim.randomization import CameraShot, DomainRandomizer, RenderedView

MIN_FOREGROUND = 0.01
MAX_FOREGROUND = 0.98
BLACK = 12
WHITE = 245
MAX_CLIPPED = 0.98  # The share of the pixels that may be black, or blown out.
MAX_LOST_TO_GRADE = 0.25  # The share of the foreground that a calibration may make so.
CLIPPED = "clipped by the calibration"


def check_shot(shot: CameraShot) -> str | None:
    share = np.count_nonzero(shot.foreground) / shot.foreground.size
    return "empty" if share < MIN_FOREGROUND else "blocked" if share > MAX_FOREGROUND else None


def check_grade(shot: CameraShot, randomizer: DomainRandomizer) -> str | None:
    """Check that a real camera's color grade leaves the foreground visible."""
    camera = randomizer.calibrated.get(shot.viewpoint.name)
    if not camera:
        return None
    shot.renderer.set_state(shot.data, shot.viewpoint)
    before = shot.renderer.color()[shot.foreground]
    lost = _is_clipped(camera.grade(before)) & ~_is_clipped(before)
    return CLIPPED if lost.mean() > MAX_LOST_TO_GRADE else None


def _is_clipped(pixels: np.ndarray) -> np.ndarray:
    return (pixels.max(axis=-1) < BLACK) | (pixels.min(axis=-1) > WHITE)


def check_views(shot: CameraShot, views: list[RenderedView]) -> str | None:
    """Check each view's exposure, and that its foreground is on exactly the clean view's pixels."""
    is_foreground = shot.renderer.scene.is_foreground
    for view in views:
        changed = view.mask != shot.mask
        if (shot.foreground & changed).any() or is_foreground[view.mask[changed]].any():
            return "misaligned"
        coarse = np.moveaxis(view.image[::4, ::4], -1, 0).copy()
        if np.mean(coarse.max(axis=0) < BLACK) > MAX_CLIPPED:
            return "black"
        if np.mean(coarse.min(axis=0) > WHITE) > MAX_CLIPPED:
            return "blown out"
    return None
