"""`invar calibrate camera`: fit a color grade, a noise model and a background plate.

Only the reference frames are used, so that the held-out frames can still test the result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from invar._utils.files import write_json
from invar._utils.folders import LOCK, sole_writer
from invar._utils.progress import track
from invar._utils.results import check_new
from invar.data.real import sampling
from invar.data.real.cameras import name_cameras, pair_cameras
from invar.data.real.clips import Clip
from invar.data.real.recording import Recording
from invar.data.real.sampling import FrameSize, Span, decode_spans, subsample_spans
from invar.errors import InvarError
from invar.eval import simulated
from invar.metrics.sensor import fit_color_grade, fit_noise, view_motion
from invar.sim.render.camera_model import FORMAT, PLATE_SIDE, CameraCalibrationResult, CameraModel

PLATE_FRAMES = 60
NOISE_PAIRS = 20
STILL_FRAMES = 12
GRADE_SIZE = 128
# These are thresholds on how much the frames vary: over all of them, and within one episode.
BLURRED_ABOVE = 0.2
MOVING_ABOVE = 0.35
STILL_BELOW = 0.1
# A grade beyond these makes up for another scene, and would clip the robot to black or white.
MAX_GAIN = 1.5
MAX_OFFSET = 0.15


def calibrate_camera(
    real: Recording,
    sim: Recording | None,
    out: Path,
    cameras: Sequence[str] = (),
    with_plate: bool = True,
) -> CameraCalibrationResult:
    """Fit each camera of `real` and write the result to `out`. The color grade needs `sim`."""
    check_new(out, ".json")
    with sole_writer(out.with_name(f".{out.name}{LOCK}"), out, keep=False):
        check_new(out, ".json")  # Another fit may have just finished.
        result = _fit_cameras(real, sim, cameras, with_plate)
        write_json(out, result)
    return result


def _fit_cameras(
    real: Recording, sim: Recording | None, cameras: Sequence[str], with_plate: bool
) -> CameraCalibrationResult:
    if sim and simulated.is_calibrated(sim.clips[0]):
        raise InvarError(f"{sim.path} is calibrated already. Give --sim plain renders.")
    warnings = [] if sim else ["The colors are left as they are. Give --sim to fit a grade."]
    pairs = pair_cameras(real, sim, cameras) if sim else name_cameras(real, cameras)
    if len(set(pairs.values())) < len(pairs):
        raise InvarError("Two real cameras share one simulated camera. Calibrate them separately.")
    fitted = {}
    with track("Cameras", len(pairs)) as advance:
        for camera, sim_camera in pairs.items():
            rendered = sim.clips_of(sim_camera) if sim else []
            model = _fit_camera_model(real.clips_of(camera), rendered, with_plate, warnings)
            fitted[sim_camera] = {"real_camera": camera} | model.to_json()
            advance()
    inputs = {"real": real.fingerprint, "sim": sim.fingerprint if sim else None}
    return FORMAT.stamp({"warnings": warnings, "inputs": inputs, "cameras": fitted})


def _fit_camera_model(
    clips: list[Clip], rendered: list[Clip], with_plate: bool, warnings: list[str]
) -> CameraModel:
    reference, _ = sampling.split_reference(clips)
    label = f"Camera '{clips[0].camera}'" if clips[0].camera else "The camera"
    native = sampling.native_frame_size(clips[0])
    scale = min(1, PLATE_SIDE / max(native))
    shape = max(1, round(native[0] * scale)), max(1, round(native[1] * scale))
    chosen = subsample_spans(reference, PLATE_FRAMES)
    frames = np.stack(list(decode_spans(chosen, shape)))
    small = sampling.working_frame_size(native, GRADE_SIZE)
    variation = view_motion(frames)
    is_moving = variation > MOVING_ABOVE and not _is_still_in_episodes(reference, small)
    if is_moving:
        warnings.append(f"{label} moves, so it gets no plate and its noise may be overstated.")
    elif with_plate and variation > BLURRED_ABOVE:
        warnings.append(f"{label} or its scene shifts between frames, so its plate is blurred.")
    gain = np.ones(3)
    offset = np.zeros(3)
    if rendered:
        renders = decode_spans(
            subsample_spans(sampling.bootstrap_spans(rendered), PLATE_FRAMES), small
        )
        shrunk = np.stack([sampling.resize_frame(frame, small) for frame in frames])
        gain, offset = fit_color_grade(np.stack(list(renders)), shrunk)
        if np.abs(np.log(gain)).max() > np.log(MAX_GAIN) or np.abs(offset).max() > MAX_OFFSET:
            raise InvarError(
                f"{label} does not show the scene that --sim does: matching their colors would "
                f"take a gain of {gain.round(2)} and an offset of {offset.round(2)}, and a camera "
                f"explains at most {MAX_GAIN} and {MAX_OFFSET}. Give the scene the real colors "
                "and lights, or leave --sim out to fit only the noise and the plate."
            )
    shot_noise, read_noise = fit_noise(_consecutive_frames(reference))
    model = CameraModel(gain, offset, shot_noise, read_noise, native[0] * native[1])
    if is_moving or not with_plate:
        return model
    sources: dict[str, list[int]] = {}  # the first and the last frame used of each clip
    for span in chosen:
        first, _ = sources.get(span.clip.digest(), [span.numbers[0], 0])
        sources[span.clip.digest()] = [first, span.numbers[-1]]
    plate = Image.fromarray(np.median(frames, axis=0).round().astype(np.uint8))
    return replace(model, plate=plate, plate_sources=sources)


def _is_still_in_episodes(spans: list[Span], shape: FrameSize) -> bool:
    """Whether the view is still within each episode, as from a tripod that moved between them."""
    clips = [clip for clip in dict.fromkeys(s.clip for s in spans) if clip.count >= STILL_FRAMES]
    samples = (
        subsample_spans([s for s in spans if s.clip is clip], STILL_FRAMES) for clip in clips[:5]
    )
    variation = [view_motion(np.stack(list(decode_spans(sample, shape)))) for sample in samples]
    return bool(variation and np.median(variation) < STILL_BELOW)


def _consecutive_frames(spans: list[Span]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of consecutive frames. One with no predecessor of its size is paired with itself."""
    for span in subsample_spans(spans, NOISE_PAIRS):
        for number in span.numbers:
            previous, current = span.clip.read([max(0, number - 1), number])
            yield previous, current if previous.shape == current.shape else previous
