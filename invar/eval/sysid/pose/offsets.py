"""Constant joint offsets: applying known ones, and detecting one that a camera fit would absorb."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from invar.errors import InvarError, suggest
from invar.eval.sysid.pose.contours import Contours
from invar.eval.sysid.pose.fit import COARSE_BLURS, MIN_POINTS, SEARCH_FRAMES, CameraEstimate
from invar.eval.sysid.pose.observations import Observations
from invar.eval.sysid.pose.pinhole import Pinhole
from invar.eval.sysid.pose.refine import LAG
from invar.eval.sysid.pose.trajectory import Trajectory

UNIT = 0.1  # rad. The alignment solves for an offset in place of the lag, in these units.
MAX_STEPS = 6
CONVERGED = math.radians(0.2)
MIN_DEGREES = 2.0
MIN_GAIN = 1.1  # the factor by which an offset must raise the agreement with the edges


@dataclass(frozen=True)
class JointOffset:
    """An angle to add to a recorded joint, and the factor by which it improves the outlines."""

    joint: str
    degrees: float
    gain: float


def parse_offsets(model: mujoco.MjModel, flags: Sequence[str]) -> dict[int, float]:
    """The radians to add at each index of qpos, from flags such as "elbow=-7"."""
    hinges = _hinges(model)
    offsets = {}
    for text in flags:
        name, _, value = text.rpartition("=")
        if name not in hinges:
            raise InvarError(f"--offsets {text} names no hinge. {suggest(name or text, hinges)}")
        try:
            degrees = float(value)
        except ValueError:
            degrees = math.nan
        if not abs(degrees) <= 360:
            raise InvarError(f"--offsets {text} needs a number of degrees, as in {name}=-7.")
        offsets[hinges[name]] = math.radians(degrees)
    return offsets


def detect_offset(
    observations: Observations,
    estimate: CameraEstimate,
    free: Sequence[int],
    trusted: Collection[int],
) -> JointOffset | None:
    """Refit the camera with an offset on each hinge in turn, and return the best, if it matters.

    `free` lists the camera's fitted parameters, and `trusted` the indices of qpos to leave alone.
    """
    sample = observations.subset(SEARCH_FRAMES)
    contours = sample.contours(estimate.camera, estimate.lag)
    if len(contours) < MIN_POINTS:
        return None
    fit = _OffsetFit(sample, estimate, contours, [index for index in free if index != LAG])
    _, baseline = fit.solve(None)
    found = []
    for name, index in _hinges(sample.trajectory.model).items():
        if index not in trusted and np.ptp(fit.states[:, index]) > 0:
            offset, score = fit.solve(index)
            found.append(JointOffset(name, math.degrees(offset), score / max(baseline, 1e-9)))
    best = max(found, key=lambda offset: offset.gain, default=None)
    return best if best and best.gain > MIN_GAIN and abs(best.degrees) > MIN_DEGREES else None


class _OffsetFit:
    """Carries rendered contours along with their bodies, so that a trial needs no new render."""

    def __init__(
        self, sample: Observations, estimate: CameraEstimate, contours: Contours, free: list[int]
    ) -> None:
        self.sample = sample
        self.camera = estimate.camera
        self.contours = contours
        self.free = free
        self.states = np.stack([sample.trajectory.state(row, estimate.lag) for row in sample.rows])
        poses = sample.trajectory.body_poses(sample.rows, estimate.lag, sample.renderer.mount)
        self.local = poses.to_bodies(contours.frame, contours.body, contours.points)

    def solve(self, index: int | None) -> tuple[float, float]:
        """The best offset at this index of qpos, and its score. None fits the camera alone."""
        camera: Pinhole = self.camera
        free = self.free if index is None else [*self.free, LAG]
        offset = 0.0
        for _ in range(MAX_STEPS if free else 0):
            here, ahead = (self._moved(index, offset + step) for step in (0, 0.01 * UNIT))
            flow = (camera.project(ahead.points) - camera.project(here.points)) / 0.01
            change = self.sample.alignment(camera, here, flow).solve(free, COARSE_BLURS)
            camera = camera.moved(change)
            offset += UNIT * change[LAG]
            if abs(UNIT * change[LAG]) < CONVERGED:
                break
        return offset, self.sample.score(camera, self._moved(index, offset))

    def _moved(self, index: int | None, offset: float) -> Contours:
        states = self.states.copy()
        states[:, index or 0] += offset
        rows = np.arange(len(states))
        trajectory = Trajectory(self.sample.trajectory.model, states, rows)
        poses = trajectory.body_poses(rows, 0, self.sample.renderer.mount)
        points = poses.from_bodies(self.contours.frame, self.contours.body, self.local)
        return replace(self.contours, points=points)


def _hinges(model: mujoco.MjModel) -> dict[str, int]:
    """The index in qpos of each named hinge."""
    joints = map(model.joint, np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE))
    return {joint.name: int(joint.qposadr[0]) for joint in joints if joint.name}
