import numpy as np
import pytest
from scipy import ndimage

from invar.metrics.outlines import outline_fit


@pytest.fixture(scope="module")
def recording():
    """A disc that moves and a base that does not, in front of fixed clutter."""
    rng = np.random.default_rng(0)
    clutter = ndimage.zoom(rng.uniform(0, 255, (15, 20, 3)), (8, 8, 1), order=0)
    rows, columns = np.mgrid[:120, :160]
    centers = rng.uniform((25, 25), (60, 135), (8, 2))
    masks = np.stack([np.hypot(rows - row, columns - column) < 17 for row, column in centers])
    masks[:, 85:115, 30:130] = True
    frames = np.where(masks[..., None], 230, clutter) + rng.normal(0, 2, (*masks.shape, 3))
    return frames.clip(0, 255).astype(np.uint8), masks


def test_true_outlines_fit(recording):
    fit = outline_fit(*recording)
    assert fit.fits
    assert fit.offset <= 1
    assert fit.score > 0.25


def test_a_shift_is_measured(recording):
    frames, masks = recording
    fit = outline_fit(frames, np.roll(masks, 8, axis=2))
    assert not fit.fits
    assert fit.offset == pytest.approx(8, abs=1.1)


def test_shuffled_states_do_not_fit_although_the_base_does(recording):
    frames, masks = recording
    assert not outline_fit(frames, np.roll(masks, 3, axis=0)).fits


@pytest.mark.parametrize("rows", [[0], [0, 0, 0]])
def test_a_robot_that_never_moves_can_fit(recording, rows):
    frames, masks = recording
    assert outline_fit(frames[rows], masks[rows]).fits


@pytest.mark.parametrize("fill", [False, True])
def test_masks_with_no_outline_do_not_fit(recording, fill):
    frames, masks = recording
    fit = outline_fit(frames, np.full_like(masks, fill))
    assert not fit.fits
    assert np.isnan(fit.offset)


def test_blank_frames_do_not_fit(recording):
    frames, masks = recording
    assert not outline_fit(np.zeros_like(frames), masks).fits
