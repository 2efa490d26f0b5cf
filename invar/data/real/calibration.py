"""Choosing a recording's frames for int8 calibration, and others on which to check the result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invar.data.real.cameras import choose_camera
from invar.data.real.recording import Recording
from invar.data.real.sampling import FrameSize, decode_spans, split_reference, subsample_spans

CALIBRATION_FRAMES = 32
HELD_OUT_FRAMES = 8


class CalibrationFrames(NamedTuple):
    """Two sets of (N, H, W, 3) uint8 frames, from different episodes or halves of a clip."""

    calibration: np.ndarray
    held_out: np.ndarray


def sample_frames(
    recording: Recording, cameras: Sequence[str], size: FrameSize
) -> CalibrationFrames:
    """Sample evenly from these cameras, or from all of them, and resize the frames to `size`."""
    names = [choose_camera(recording, name) for name in cameras] or recording.cameras
    splits = [split_reference(recording.clips_of(name)) for name in dict.fromkeys(names)]

    def sample(half: int, total: int) -> np.ndarray:
        each = -(-total // len(splits))
        spans = [span for split in splits for span in subsample_spans(split[half], each)]
        return np.stack(list(decode_spans(spans, size)))

    return CalibrationFrames(sample(0, CALIBRATION_FRAMES), sample(1, HELD_OUT_FRAMES))
