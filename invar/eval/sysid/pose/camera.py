"""Calibrating one camera: choosing its frames, fitting it, and validating on held-out frames."""

import math
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from invar.data.real.sampling import evenly_spaced
from invar.eval.sysid.pose import overlay
from invar.eval.sysid.pose.config import PoseConfig
from invar.eval.sysid.pose.fit import ATTEMPTS, CameraEstimate, CameraFit, fit_camera
from invar.eval.sysid.pose.observations import Observations
from invar.eval.sysid.pose.offsets import JointOffset, detect_offset, parse_offsets
from invar.eval.sysid.pose.pinhole import Pinhole
from invar.eval.sysid.pose.records import CameraRecord
from invar.eval.sysid.pose.rectify import Rectifier
from invar.eval.sysid.pose.refine import FOCAL, LAG, POSE
from invar.eval.sysid.pose.rendering import PinholeRenderer
from invar.eval.sysid.pose.synced import CameraStream
from invar.eval.sysid.pose.trajectory import Trajectory
from invar.metrics.outlines import OutlineFit, outline_fit
from invar.sim.render.renderer import downsample_mask
from invar.sim.scene import Scene

FIT_PIXELS = 90_000  # Larger frames are shrunk to this area. Edges are located to under a pixel.
FIT_FRAMES = 32
VAL_FRAMES = 16
MAX_LAG_S = 0.5
LAG_RANGE = (10, 30)  # frames. A folder of pictures does not state its rate.
MAX_AMBIGUITY = 0.85
# A search finds chance alignments, so this is stricter than `outline_fit` is with a given camera.
MIN_SCORE = 0.14
PARAMETERS = {"pose": POSE, "focal": (FOCAL,), "lag": (LAG,)}


@dataclass(frozen=True, eq=False)
class CalibratedCamera:
    """A fitted camera at the size of the twin's frames, with its overlay's tiles by row."""

    estimate: CameraEstimate
    record: CameraRecord
    tiles: dict[int, Image.Image]


@dataclass(frozen=True, eq=False)
class _Outcome:
    """One attempt at a fit, with the foreground that it renders for each validation frame."""

    fit: CameraFit | None
    estimate: CameraEstimate
    masks: list[np.ndarray]
    outlines: OutlineFit
    joint_offset: JointOffset | None = None

    @property
    def problem(self) -> str | None:
        if math.isnan(self.outlines.offset):
            return "it sees too little of the robot and the objects"
        if self.fit is None or not self.outlines.fits or self.outlines.score < MIN_SCORE:
            return "its outlines do not lie on the frames' edges"
        if self.fit.ambiguity > MAX_AMBIGUITY:
            return "quite different poses fit the frames about as well"
        if offset := self.joint_offset:
            return (
                f"the joint '{offset.joint}' seems to be logged {abs(offset.degrees):.1f} degrees "
                f"too {'low' if offset.degrees > 0 else 'high'}. Correct it with --offsets "
                f"{offset.joint}={offset.degrees:.1f}, or trust the log with --offsets "
                f"{offset.joint}=0"
            )
        return None


def calibrate_scene_camera(
    config: PoseConfig,
    scene: Scene,
    trajectory: Trajectory,
    name: str,
    stream: CameraStream,
    rectifier: Rectifier,
    estimate: CameraEstimate,
) -> CalibratedCamera:
    """Fit the camera `name`, starting from `estimate`."""
    start = estimate.camera
    scale = min(1, math.sqrt(FIT_PIXELS / math.prod(start.size)))
    size = (round(start.size[0] * scale), round(start.size[1] * scale))
    fit_rows, val_rows = _choose_rows(trajectory, stream.rows)
    rows = np.union1d(fit_rows, val_rows)
    shrunk = [rectifier(f).resize(size[::-1], Image.Resampling.LANCZOS) for f in stream.read(rows)]
    frames = np.stack([np.asarray(picture) for picture in shrunk])
    fit_frames = frames[np.isin(rows, fit_rows)]
    val_frames = frames[np.isin(rows, val_rows)]

    held = _held_by_flags(config, name)
    free = [index for part, indices in PARAMETERS.items() if part not in held for index in indices]
    max_lag = int(np.clip(MAX_LAG_S * stream.clips[0].fps, *LAG_RANGE))
    initial = CameraEstimate(start.resized(size), estimate.lag)
    rng = np.random.default_rng(0)
    with PinholeRenderer(scene, name, size) as renderer:

        def render(camera: Pinhole, lag: float, rows: np.ndarray) -> list[np.ndarray]:
            states = (trajectory.state(row, lag) for row in rows)
            return [renderer.depth_image(state, camera).foreground for state in states]

        observations = Observations.from_frames(renderer, trajectory, fit_rows, fit_frames)
        outcomes = []
        for attempt in ATTEMPTS:
            fit = fit_camera(observations, initial, free, max_lag, attempt, rng)
            estimate = fit.estimate if fit else initial
            masks = render(estimate.camera, estimate.lag, val_rows)
            outlines = outline_fit(val_frames, np.stack([downsample_mask(m) for m in masks]))
            outcomes.append(_Outcome(fit, estimate, masks, outlines))
            if not outcomes[-1].problem or "pose" in held:
                break
        best = max(outcomes, key=lambda outcome: (not outcome.problem, outcome.outlines.score))
        if best.fit and not best.problem:
            trusted = parse_offsets(scene.model, config.offsets)
            found = detect_offset(observations, best.estimate, best.fit.free, trusted)
            best = replace(best, joint_offset=found)
        shown = evenly_spaced(np.arange(len(val_rows)), overlay.TILES)
        before = render(rectifier.camera.resized(size), best.estimate.lag, val_rows[shown])
    tiles = {
        row: overlay.draw_tile(val_frames[i], mask, best.masks[i], f"{name}, frame {row}")
        for i, row, mask in zip(shown, val_rows[shown].tolist(), before, strict=True)
    }
    # Resizing there and back would not return a calibrated camera exactly.
    camera = start if "pose" in held else best.estimate.camera.resized(start.size)
    record = _record(stream.name, best, camera, rectifier.camera, held)
    return CalibratedCamera(CameraEstimate(camera, record.lag), record, tiles)


def _record(
    real: str, outcome: _Outcome, camera: Pinhole, original: Pinhole, held: dict[str, str]
) -> CameraRecord:
    """Describe the fit. `original` is the scene's camera, which `camera` replaces."""
    errors = _standard_errors(outcome.fit, camera) if outcome.fit and not outcome.problem else {}
    unfitted = [name for name in ("focal", "lag") if name not in errors]
    lag = outcome.estimate.lag
    # A lag that is not significant would only alter states that may be right as they are.
    if "lag" not in held and (outcome.problem or abs(lag) < 2 * errors.get("lag", 0)):
        lag = 0
    turn = Rotation.from_matrix(original.rotation.T @ camera.rotation)
    offset = outcome.outlines.offset * camera.size[0] / outcome.estimate.camera.size[0]
    return CameraRecord(
        real=real,
        frames=0,
        width=camera.size[1],
        height=camera.size[0],
        position=camera.position.tolist(),
        quaternion=camera.quaternion.tolist(),
        focal=camera.focal,
        principal=camera.principal.tolist(),
        lag=round(float(lag), 2),
        moved_m=float(np.linalg.norm(camera.position - original.position)),
        turned_degrees=math.degrees(turn.magnitude()),
        held=dict.fromkeys(unfitted, "the recording does not identify it") | held,
        standard_errors=errors,
        outline_score=outcome.outlines.score,
        outline_offset=None if math.isnan(offset) else offset,
        problem=outcome.problem,
    )


def _choose_rows(trajectory: Trajectory, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split into rows to fit on and rows to validate on. A short recording uses the same ones."""
    chosen = trajectory.spread_by_motion(rows, FIT_FRAMES + VAL_FRAMES)
    if len(chosen) <= FIT_FRAMES:
        return chosen, evenly_spaced(chosen, VAL_FRAMES)
    val_rows = evenly_spaced(chosen, len(chosen) // 3)
    return np.setdiff1d(chosen, val_rows), val_rows


def _held_by_flags(config: PoseConfig, name: str) -> dict[str, str]:
    """The parameters that are held fixed, each with the flag that holds it."""
    held = {}
    if config.keep_focal:
        held["focal"] = "--keep-focal"
    if config.is_calibrated(name):
        held |= {"pose": "--calibrated", "focal": "--calibrated"}
    if config.lag is not None:
        held["lag"] = "--lag"
    return held


def _standard_errors(fit: CameraFit, camera: Pinhole) -> dict[str, float]:
    errors = {}
    if POSE[0] in fit.free:
        errors["rotation_degrees"] = math.degrees(np.linalg.norm(fit.errors[:3]))
        errors["position_m"] = float(np.linalg.norm(fit.errors[3:6]))
    if FOCAL in fit.free:
        errors["focal"] = float(fit.errors[FOCAL] * camera.focal)
    if LAG in fit.free:
        errors["lag"] = float(fit.errors[LAG])
    return errors
