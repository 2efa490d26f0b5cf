"""Calibrating one camera: choosing its frames, fitting it, and judging the fit."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from invar.metrics.outlines import OutlineFit, outline_fit
from invar.pose import overlay
from invar.pose.config import PoseConfig
from invar.pose.fit import Estimate, Fit, fit_camera
from invar.pose.footage import Stream
from invar.pose.observations import Observations
from invar.pose.pinhole import Pinhole
from invar.pose.records import CameraRecord
from invar.pose.rectify import Rectifier
from invar.pose.refine import FOCAL, LAG, POSE
from invar.pose.rendering import PinholeRenderer
from invar.pose.trajectory import Trajectory, evenly
from invar.sim.renderer import shrink_mask
from invar.sim.scene import Scene

FIT_PIXELS = 90_000  # Larger frames are shrunk to this area. Edges are located to under a pixel.
FIT_FRAMES = 32
CHECK_FRAMES = 16
MAX_LAG_S = 0.5
LAG_RANGE = (10, 30)  # frames. A folder of pictures does not state its rate.
MAX_RIVAL = 0.85


@dataclass(frozen=True, eq=False)
class Calibration:
    """A camera at the size of the twin's frames, with its overlay's tiles by row."""

    estimate: Estimate
    record: CameraRecord
    tiles: dict[int, Image.Image]


def calibrate_camera(
    config: PoseConfig,
    scene: Scene,
    trajectory: Trajectory,
    name: str,
    stream: Stream,
    rectifier: Rectifier,
    start: Pinhole,
) -> Calibration:
    full_size = start.size
    scale = min(1, math.sqrt(FIT_PIXELS / math.prod(full_size)))
    size = (round(full_size[0] * scale), round(full_size[1] * scale))
    fit_rows, check_rows = _choose_rows(trajectory, stream.rows)
    rows = np.union1d(fit_rows, check_rows)
    shrunk = [rectifier(f).resize(size[::-1], Image.Resampling.LANCZOS) for f in stream.read(rows)]
    frames = np.stack([np.asarray(picture) for picture in shrunk])
    held = _held_by_flags(config, name)
    free = [
        index
        for parameter, indices in {"pose": POSE, "focal": (FOCAL,), "lag": (LAG,)}.items()
        if parameter not in held
        for index in indices
    ]
    max_lag = int(np.clip(MAX_LAG_S * stream.clips[0].fps, *LAG_RANGE))
    first = Estimate(start.resized(size), config.lag or 0.0)

    with PinholeRenderer(scene, name, size) as renderer:
        fit_frames = frames[np.isin(rows, fit_rows)]
        observations = Observations.from_frames(renderer, trajectory, fit_rows, fit_frames)
        fit = fit_camera(observations, first, free, max_lag, np.random.default_rng(0))
        estimate = fit.estimate if fit else first
        states = [trajectory.state(row, estimate.lag) for row in check_rows]
        masks = [renderer.depth_image(state, estimate.camera).foreground for state in states]
        check_frames = frames[np.isin(rows, check_rows)]
        tiles = {}
        for index in evenly(np.arange(len(check_rows)), overlay.TILES):
            row = int(check_rows[index])
            before = renderer.depth_image(states[index], rectifier.camera.resized(size)).foreground
            label = f"{name}, frame {row}"
            tiles[row] = overlay.draw_tile(check_frames[index], before, masks[index], label)
    outlines = outline_fit(check_frames, np.stack([shrink_mask(mask) for mask in masks]))

    camera = start if "pose" in held else estimate.camera.resized(full_size)
    errors = _standard_errors(fit, camera) if fit else {}
    for parameter in {"focal", "lag"} - {*held, *errors}:
        held[parameter] = "the recording does not identify it"
    # A lag that cannot be told from none would only blur states that are right as they are.
    lag = 0.0 if abs(estimate.lag) < 2 * errors.get("lag", 0) else round(estimate.lag, 2)
    own = rectifier.camera
    record = CameraRecord(
        real=stream.name,
        frames=0,
        width=full_size[1],
        height=full_size[0],
        position=camera.position.tolist(),
        quaternion=camera.quaternion.tolist(),
        focal=camera.focal,
        principal=camera.principal.tolist(),
        lag=lag,
        moved_m=float(np.linalg.norm(camera.position - own.position)),
        turned_degrees=math.degrees(
            Rotation.from_matrix(own.rotation.T @ camera.rotation).magnitude()
        ),
        held=dict(sorted(held.items())),
        standard_errors=errors,
        outline_score=outlines.score,
        outline_offset=None if math.isnan(outlines.offset) else outlines.offset / scale,
        problem=_problem(fit, outlines),
    )
    return Calibration(Estimate(camera, lag), record, tiles)


def _choose_rows(trajectory: Trajectory, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows to fit on, and others to check on. A short recording must do both with the same."""
    chosen = trajectory.spread_by_motion(rows, FIT_FRAMES + CHECK_FRAMES)
    if len(chosen) <= FIT_FRAMES:
        return chosen, evenly(chosen, CHECK_FRAMES)
    check_rows = evenly(chosen, len(chosen) // 3)
    return np.setdiff1d(chosen, check_rows), check_rows


def _held_by_flags(config: PoseConfig, name: str) -> dict[str, str]:
    held = {}
    if config.keep_focal:
        held["focal"] = "--keep-focal"
    if config.is_calibrated(name):
        held |= {"pose": "--calibrated", "focal": "--calibrated"}
    if config.lag is not None:
        held["lag"] = "--lag"
    return held


def _standard_errors(fit: Fit, camera: Pinhole) -> dict[str, float]:
    errors = {}
    if POSE[0] in fit.free:
        errors["rotation_degrees"] = math.degrees(np.linalg.norm(fit.errors[:3]))
        errors["position_m"] = float(np.linalg.norm(fit.errors[3:6]))
    if FOCAL in fit.free:
        errors["focal"] = float(fit.errors[FOCAL] * camera.focal)
    if LAG in fit.free:
        errors["lag"] = float(fit.errors[LAG])
    return errors


def _problem(fit: Fit | None, outlines: OutlineFit) -> str | None:
    if fit is None or math.isnan(outlines.offset):
        return "it sees too little of the robot and the objects"
    if not outlines.fits:
        return "its outlines do not lie on the frames' edges"
    if fit.rival > MAX_RIVAL:
        return "quite different poses fit the frames about as well"
    return None
