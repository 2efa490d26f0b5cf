"""What the servo fit minimizes: the replay loss on short windows of the motions."""

from collections.abc import Sequence
from itertools import pairwise

import mujoco
import numpy as np

from invar.data.real.joint_logs import Motion
from invar.data.real.sampling import evenly_spaced
from invar.eval.sysid.dynamics.arm import KinematicChain
from invar.eval.sysid.dynamics.kinematics import ForwardKinematics, pose_errors
from invar.eval.sysid.dynamics.servo import Servo, reserve_history
from invar.eval.sysid.dynamics.simulate import OpenLoopSimulator, UnstableSimulationError

MAX_DELAY_S = 0.3
WINDOW_S = 4.0
LEAD_IN_S = 0.5  # This is not scored, since a window starts at rest and the real arm did not.
SMOOTH_BELOW = 1e-3  # The loss has a corner at zero, which is rounded within this distance.


class ReplayObjective:
    """The replay loss as a function of the servos, on about `seconds` of the motions."""

    def __init__(self, arm: KinematicChain, motions: Sequence[Motion], seconds: float) -> None:
        spec = arm.spec.copy()
        for joint in arm.joints:
            delay = max(MAX_DELAY_S, arm.model.actuator_delay[joint.actuator])
            reserve_history(spec.actuators[joint.actuator], delay, arm.model.opt.timestep)
        self.arm = arm
        self.simulate = OpenLoopSimulator(arm, spec.compile())
        self.kinematics = ForwardKinematics(arm)
        self.windows = choose_windows(motions, seconds)
        self.scored = np.concatenate(
            [window.times >= min(LEAD_IN_S, window.times[-1] / 2) for window in self.windows]
        )
        self.command = np.concatenate([window.command for window in self.windows])
        self.position = np.concatenate([window.position for window in self.windows])
        self.real = self.kinematics(self.position[self.scored])

    def loss(self, servos: Sequence[Servo]) -> float:
        return float(np.linalg.norm(self.pose_errors(servos), axis=2).sum(axis=1).mean())

    def pose_errors(self, servos: Sequence[Servo]) -> np.ndarray:
        """(steps, 2, 3): the vectors whose lengths are the two terms of the loss."""
        for servo, joint in zip(servos, self.arm.joints, strict=True):
            servo.set_in_model(self.simulate.model, joint)
        mujoco.mj_setConst(self.simulate.model, self.simulate.data)
        try:
            simulated = np.concatenate([self.simulate(window) for window in self.windows])
        except UnstableSimulationError:
            return np.ones((self.scored.sum(), 2, 3))
        return pose_errors(self.kinematics(simulated[self.scored]), self.real)


def root_residuals(errors: np.ndarray) -> np.ndarray:
    """Residuals whose squares sum to the loss, so that least squares minimizes the loss itself."""
    lengths = np.hypot(np.linalg.norm(errors, axis=2, keepdims=True), SMOOTH_BELOW)
    return (errors / np.sqrt((lengths + SMOOTH_BELOW) * len(errors))).ravel()


def choose_windows(motions: Sequence[Motion], seconds: float) -> list[Motion]:
    """An even sample, and the windows that command each joint farthest, which show its limits."""
    windows = []
    for motion in motions:
        count = max(1, round(motion.times[-1] / WINDOW_S))
        edges = motion.times.searchsorted(np.arange(count) * motion.times[-1] / count).tolist()
        spans = pairwise([*edges, len(motion.times)])
        windows += [motion.rows(start, stop) for start, stop in spans if stop - start > 1]
    chosen = set(evenly_spaced(np.arange(len(windows)), max(1, round(seconds / WINDOW_S))))
    lows, highs = np.stack([np.quantile(w.command, [0.2, 0.8], axis=0) for w in windows], axis=1)
    chosen |= {*lows.argmin(axis=0), *highs.argmax(axis=0)}
    return [windows[index] for index in sorted(chosen)]
