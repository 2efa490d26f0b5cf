import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from invar.metrics.sensor import fit_color_grade, fit_noise

RAMP = np.broadcast_to(np.linspace(0.1, 0.8, 256)[None, :, None], (128, 256, 3))


def as_bytes(values):
    return np.rint(255 * values.clip(0, 1)).astype(np.uint8)


@settings(max_examples=15)
@given(st.lists(st.floats(0.6, 1.5), min_size=3, max_size=3), st.floats(-0.1, 0.1))
def test_a_grade_is_recovered_from_frames_that_do_not_line_up(gain, offset):
    real = as_bytes(RAMP[:, ::-1] * gain + offset)
    found_gain, found_offset = fit_color_grade(as_bytes(RAMP), real)
    assert found_gain == pytest.approx(gain, abs=0.02)
    assert found_offset == pytest.approx([offset] * 3, abs=0.01)


@pytest.mark.parametrize(("shot", "read"), [(1e-3, 1e-4), (0, 4e-4), (5e-4, 0)])
def test_a_noise_law_is_recovered_although_something_moves(shot, read):
    rng = np.random.default_rng(0)

    def frame(step):
        scene = RAMP.copy()
        scene[20:70, 11 * step : 11 * step + 60] = 0.9
        return as_bytes(scene + np.sqrt(shot * scene + read) * rng.standard_normal(scene.shape))

    found = fit_noise((frame(step), frame(step + 1)) for step in range(10))
    assert found == pytest.approx((shot, read), rel=0.1, abs=2e-5)
