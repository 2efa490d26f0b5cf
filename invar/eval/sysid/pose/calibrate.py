"""`invar calibrate pose`: from a scene and a recording to a twin.

This renders in the calling process. A program that also uses torch should run it in a worker.
"""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from invar._utils import images
from invar._utils.files import sha256
from invar._utils.progress import track
from invar.data.real.sampling import evenly_spaced
from invar.errors import InvarError, suggest
from invar.eval.sysid.pose import folder, overlay
from invar.eval.sysid.pose.camera import CalibratedCamera, calibrate_scene_camera
from invar.eval.sysid.pose.config import PoseConfig
from invar.eval.sysid.pose.fit import CameraEstimate
from invar.eval.sysid.pose.joints import JointStates, to_states
from invar.eval.sysid.pose.offsets import parse_offsets
from invar.eval.sysid.pose.pinhole import Pinhole, is_fixed
from invar.eval.sysid.pose.points import camera_from_points, read_points
from invar.eval.sysid.pose.records import TwinRecord
from invar.eval.sysid.pose.rectify import Rectifier
from invar.eval.sysid.pose.scene_file import export_scene
from invar.eval.sysid.pose.synced import SyncedRecording, open_synced_recording
from invar.eval.sysid.pose.trajectory import Trajectory
from invar.sim import mjcf
from invar.sim.scene import Scene
from invar.sim.visibility import HIDDEN_GROUP
from invar.version import __version__

MAX_POSITION_ERROR_M = 0.03
MAX_ROTATION_ERROR_DEGREES = 2.0
JOINTS_SHOWN = 12


class PoseFitError(InvarError):
    """A camera could not be placed. The folder holds its overlay, and is not a twin."""

    def __init__(self, message: str, record: TwinRecord) -> None:
        super().__init__(message)
        self.record = record

    def __reduce__(self) -> tuple[type, tuple[str, TwinRecord]]:
        return PoseFitError, (str(self), self.record)


def calibrate_pose(config: PoseConfig, out: Path) -> TwinRecord:
    """Fit each camera's extrinsics, focal length and lag, and write the twin to `out`."""
    _check_output_is_separate(config, out)
    scene = mjcf.load_scene(config.mjcf)
    model = scene.model
    _check_cameras(config, model)
    recording = open_synced_recording(config)
    states = to_states(recording.log, model, config.joints, config.units)
    for index, offset in parse_offsets(model, config.offsets).items():
        states.qpos[:, index] += offset
    trajectory = Trajectory(model, states.qpos, recording.episodes)
    rectifiers = {
        name: Rectifier.from_model(
            model, name, stream.frame_size(), config.keep_focal or config.is_calibrated(name)
        )
        for name, stream in recording.streams.items()
    }
    starts = _initial_cameras(config, rectifiers, trajectory)
    inputs = _describe_inputs(config, scene, recording, states)

    with folder.claim(out, inputs) as finished:
        if finished:
            return finished
        _hide_unknown_bodies(model, states)
        fits = _fit_cameras(config, scene, trajectory, recording, rectifiers, starts)
        sheet = overlay.draw_sheet([list(fit.tiles.values()) for fit in fits.values()])
        images.write_image(out / folder.OVERLAY, sheet)
        cameras = {name: fit.record for name, fit in fits.items()}
        record = TwinRecord(__version__, inputs, cameras, _warnings(config, model, states, fits))
        failed = [name for name in fits if cameras[name].problem and not config.is_calibrated(name)]
        for name in failed:
            folder.write_samples(out, name, recording.streams[name], list(fits[name].tiles))
        if failed:
            folder.write_failure(out, record)
            raise PoseFitError(_failure_message(out, record, failed), record)

        # The cameras share one table of states. It takes the lag of the first that was fitted, and
        # the frames of the others are renumbered to the nearest row.
        lag = next(iter(fits.values())).estimate.lag
        for name, stream in recording.streams.items():
            rows = trajectory.renumber(stream.rows, fits[name].estimate.lag, lag)
            if not rows:
                raise InvarError(f"With its lag, no frame of '{name}' has a state. Check --lag.")
            chosen = evenly_spaced(np.array(list(rows)), config.max_frames)
            kept = {row: rows[row] for row in chosen}
            folder.write_frames(out, name, stream, rectifiers[name], kept)
            cameras[name] = replace(cameras[name], frames=len(kept))
        record = replace(record, cameras=cameras)
        fitted = {name: fit.estimate.camera for name, fit in fits.items()}
        with mjcf.compiling(str(config.mjcf)):
            text = export_scene(mjcf.load_spec(config.mjcf), fitted, out)
        folder.finish(out, record, text, trajectory.delayed(lag), recording.episodes)
        return record


def _fit_cameras(
    config: PoseConfig,
    scene: Scene,
    trajectory: Trajectory,
    recording: SyncedRecording,
    rectifiers: dict[str, Rectifier],
    starts: dict[str, Pinhole],
) -> dict[str, CalibratedCamera]:
    """Fit fixed cameras first, since they identify the lag best. The rest start from that lag."""
    order = sorted(starts, key=lambda name: not is_fixed(scene.model, name))
    fits: dict[str, CalibratedCamera] = {}
    lag = config.lag or 0.0
    with track("Fitting", len(order)) as advance:
        for name in order:
            start = CameraEstimate(starts[name], lag)
            fits[name] = calibrate_scene_camera(
                config, scene, trajectory, name, recording.streams[name], rectifiers[name], start
            )
            if not fits[name].record.problem:
                lag = fits[name].estimate.lag
            advance()
    return fits


def _check_output_is_separate(config: PoseConfig, out: Path) -> None:
    """Refuse an `out` that holds an input, since a new attempt clears what the last one wrote."""
    written = [out.resolve() / name for name in folder.CONTENTS]
    for path in (config.mjcf, config.real, config.states, config.episodes, config.points):
        if path and any(map(path.resolve().is_relative_to, written)):
            raise InvarError(f"The twin would replace {path}. Choose another --out.")
    if out.resolve().is_relative_to(config.real.resolve()):
        raise InvarError(f"{out} lies within the recording {config.real}. Choose another --out.")


def _check_cameras(config: PoseConfig, model: mujoco.MjModel) -> None:
    named = [model.camera(i).name for i in range(model.ncam) if model.camera(i).name]
    requested = [text.rpartition("=")[2] for text in config.cameras]
    for name in requested:
        if name not in named:
            remedy = suggest(name, named) if named else "Add one, about where the real one stood."
            raise InvarError(f"{config.mjcf} has no camera '{name}'. {remedy}")
        if any(not part or part.startswith(".") for part in name.split("/")) or "\\" in name:
            raise InvarError(f"The camera '{name}' cannot name a folder of frames. Rename it.")
    for name in config.calibrated or ():
        if name not in requested:
            raise InvarError(
                f"No --camera names the --calibrated '{name}'. {suggest(name, requested)}"
            )


def _initial_cameras(
    config: PoseConfig, rectifiers: dict[str, Rectifier], trajectory: Trajectory
) -> dict[str, Pinhole]:
    """The scene's cameras, or their PnP solutions where --points gives correspondences."""
    starts = {name: rectifier.camera for name, rectifier in rectifiers.items()}
    if config.points is None:
        return starts
    for name, points in read_points(config.points, list(starts)).items():
        if config.is_calibrated(name):
            raise InvarError(f"'{name}' is --calibrated, and has --points. Leave one of them out.")
        mount = int(trajectory.model.camera(name).bodyid[0])
        starts[name] = camera_from_points(
            config.points, points, rectifiers[name], trajectory, mount, config.lag or 0.0
        )
    return starts


def _describe_inputs(
    config: PoseConfig, scene: Scene, recording: SyncedRecording, states: JointStates
) -> dict[str, Any]:
    """Everything that decides the twin, with hashes in place of paths."""
    digest = hashlib.sha256(states.qpos.tobytes() + recording.episodes.tobytes())
    return {
        "scene": scene.hash,
        "recording": recording.fingerprint,
        "states": digest.hexdigest()[:16],
        "points": config.points and sha256(config.points)[:16],
        "cameras": [[stream.name, name] for name, stream in recording.streams.items()],
        "calibrated": [name for name in recording.streams if config.is_calibrated(name)],
        "keep_focal": config.keep_focal,
        "lag": config.lag,
        "max_frames": config.max_frames,
    }


def _hide_unknown_bodies(model: mujoco.MjModel, states: JointStates) -> None:
    """Hide objects that the log does not cover, since they are not where the scene puts them."""
    trees = model.body_treeid[model.geom_bodyid]
    known_trees = model.body_treeid[model.jnt_bodyid[states.is_known]]
    model.geom_group[(trees >= 0) & ~np.isin(trees, known_trees)] = HIDDEN_GROUP


def _warnings(
    config: PoseConfig,
    model: mujoco.MjModel,
    states: JointStates,
    fits: dict[str, CalibratedCamera],
) -> list[str]:
    warnings = []
    unknown = [
        model.joint(joint).name or model.body(model.jnt_bodyid[joint]).name or f"joint {joint}"
        for joint in np.flatnonzero(~states.is_known)
    ]
    if unknown:
        shown = ", ".join(unknown[:JOINTS_SHOWN]) + ", ..." * (len(unknown) > JOINTS_SHOWN)
        warnings.append(
            f"The states leave out {len(unknown)} joints ({shown}). They stay at rest in the twin, "
            "wherever the frames show them. Name more columns with --joints, or remove objects "
            "from the scene."
        )
    for name, fit in fits.items():
        position = fit.record.standard_errors.get("position_m", 0)
        rotation = fit.record.standard_errors.get("rotation_degrees", 0)
        if fit.record.problem and config.is_calibrated(name):
            warnings.append(f"The camera '{name}' was taken as it is, but {fit.record.problem}.")
        elif position > MAX_POSITION_ERROR_M or rotation > MAX_ROTATION_ERROR_DEGREES:
            warnings.append(
                f"The camera '{name}' is known only to {100 * position:.1f} cm and {rotation:.1f} "
                "degrees, so things far from the robot may be rendered out of place. Record more "
                "varied poses, or give its intrinsics and --keep-focal."
            )
        elif not (is_fixed(model, name) or config.keep_focal or config.is_calibrated(name)):
            warnings.append(
                f"The camera '{name}' moves with the robot. If it sees only the hand, its focal "
                "length and its aim make up for each other, and the rest may be rendered out of "
                "place. Give its intrinsics and --keep-focal if you know them."
            )
    return warnings


def _failure_message(out: Path, record: TwinRecord, failed: list[str]) -> str:
    reasons = " ".join(f"'{name}' failed: {record.cameras[name].problem}." for name in failed)
    return (
        f"No twin was made. The fit of the camera {reasons} See {out / folder.OVERLAY}. If the "
        "robot's shape there is wrong, check --joints, --units and --lag. Otherwise bring the "
        "camera's pose and fovy nearer to the real one's, or give --points from the frames in "
        f"{out / folder.SAMPLES}."
    )
