"""`invar calibrate camera`: a grade, a noise law and a plate, from the reference frames alone."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from invar._utils.files import write_json
from invar._utils.progress import track
from invar._utils.results import Result, check_new
from invar.data.real import sampling
from invar.data.real.cameras import name_cameras, pair_cameras
from invar.data.real.clips import Clip
from invar.data.real.recording import Recording
from invar.data.real.sampling import FrameSize, Span, frames_of, thin
from invar.errors import InvarError
from invar.eval import simulated
from invar.metrics.sensor import GAIN_LIMITS, fit_grade, fit_noise, restlessness
from invar.sim.render.camera_model import FORMAT, PLATE_SIDE, CameraModel

PLATE_FRAMES = 60
NOISE_PAIRS = 20
STILL_FRAMES = 12
GRADE_SIZE = 128
# Of restlessness: over all the frames, and within one episode.
BLURRED_ABOVE, MOVING_ABOVE, STILL_BELOW = 0.2, 0.35, 0.1


def calibrate_camera(
    real: Recording,
    sim: Recording | None,
    out: Path,
    cameras: Sequence[str] = (),
    with_plate: bool = True,
) -> Result:
    check_new(out, ".json")
    if sim and simulated.is_calibrated(sim.clips[0]):
        raise InvarError(f"{sim.path} is calibrated already. Give --sim plain renders.")
    warnings = [] if sim else ["The colours are left as they are. Give --sim to fit a grade."]
    pairs = pair_cameras(real, sim, cameras) if sim else name_cameras(real, cameras)
    if len(set(pairs.values())) < len(pairs):
        raise InvarError("Two real cameras have the same twin. Calibrate them into two files.")
    fitted = {}
    with track("Cameras", len(pairs)) as advance:
        for camera, twin in pairs.items():
            rendered = sim.of(twin) if sim else []
            model = _fit(real.of(camera), rendered, with_plate, warnings)
            fitted[twin] = {"real_camera": camera} | model.to_json()
            advance()
    inputs = {"real": real.fingerprint, "sim": sim and sim.fingerprint}
    result = FORMAT.stamp({"warnings": warnings, "inputs": inputs, "cameras": fitted})
    write_json(out, result)
    return result


def _fit(
    clips: list[Clip], rendered: list[Clip], with_plate: bool, warnings: list[str]
) -> CameraModel:
    reference, _ = sampling.split_reference(clips)
    label = f"Camera '{clips[0].camera}'" if clips[0].camera else "The camera"
    native = sampling.native_shape(clips[0])
    scale = min(1, PLATE_SIDE / max(native))
    shape = max(1, round(native[0] * scale)), max(1, round(native[1] * scale))
    chosen = thin(reference, PLATE_FRAMES)
    frames = np.stack(list(frames_of(chosen, shape)))
    small, unrest = sampling.working_shape(native, GRADE_SIZE), restlessness(frames)
    if moves := unrest > MOVING_ABOVE and not _is_still_in_episodes(reference, small):
        warnings.append(f"{label} moves, so it gets no plate and its noise may be overstated.")
    elif with_plate and unrest > BLURRED_ABOVE:
        warnings.append(f"{label} or its scene shifts between frames, so its plate is blurred.")
    gain, offset = np.ones(3), np.zeros(3)
    if rendered:
        renders = frames_of(thin(sampling.spans_of(rendered), PLATE_FRAMES), small)
        shrunk = np.stack([sampling.fit(frame, small) for frame in frames])
        gain, offset = fit_grade(np.stack(list(renders)), shrunk)
        if np.isin(gain, GAIN_LIMITS).any():
            warnings.append(
                f"{label} differs from its renders by more than a grade can mend. Bring the "
                "scene's colours and lights nearer to the real ones."
            )
    shot, read = fit_noise(_neighbours(reference))
    if moves or not with_plate:
        return CameraModel(gain, offset, shot, read, native[0] * native[1])
    sources: dict[str, list[int]] = {}
    for span in chosen:
        sources.setdefault(span.clip.digest(), [span.numbers[0]] * 2)[1] = span.numbers[-1]
    plate = Image.fromarray(np.median(frames, axis=0).round().astype(np.uint8))
    return CameraModel(gain, offset, shot, read, native[0] * native[1], plate, sources)


def _is_still_in_episodes(spans: list[Span], shape: FrameSize) -> bool:
    """As a tripod's view is, even if someone moved it between them."""
    clips = [clip for clip in dict.fromkeys(s.clip for s in spans) if clip.count >= STILL_FRAMES]
    samples = (thin([s for s in spans if s.clip is clip], STILL_FRAMES) for clip in clips[:5])
    unrest = [restlessness(np.stack(list(frames_of(sample, shape)))) for sample in samples]
    return bool(unrest and np.median(unrest) < STILL_BELOW)


def _neighbours(spans: list[Span]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Frames that follow each other. A frame with no such neighbour differs by nothing."""
    for span in thin(spans, NOISE_PAIRS):
        for number in span.numbers:
            one, other = span.clip.read([max(0, number - 1), number])
            yield one, other if one.shape == other.shape else one
