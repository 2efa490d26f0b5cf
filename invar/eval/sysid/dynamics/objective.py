"""What the servo fit minimises: the replay loss on short windows of the motions."""

from collections.abc import Sequence

import mujoco
import numpy as np

from invar.data.real.joint_logs import Motion
from invar.eval.sysid.dynamics.arm import KinematicChain
from invar.eval.sysid.dynamics.kinematics import Kinematics, differences
from invar.eval.sysid.dynamics.servo import Servo, make_room
from invar.eval.sysid.dynamics.simulate import Simulator, Unstable

MAX_DELAY_S = 0.3
WINDOW_S = 4.0
LEAD_IN_S = 0.5  # simulated and not scored: a window starts at rest, and the real arm did not
SMOOTH_BELOW = 1e-3  # L has a corner at zero, which is rounded within this


class Objective:
    def __init__(self, arm: KinematicChain, motions: Sequence[Motion], seconds: float) -> None:
        spec = arm.spec.copy()
        for joint in arm.joints:
            delay = max(MAX_DELAY_S, arm.model.actuator_delay[joint.actuator])
            make_room(spec.actuators[joint.actuator], delay, arm.model.opt.timestep)
        self.arm, self.simulate = arm, Simulator(arm, spec.compile())
        self.kinematics, self.windows = Kinematics(arm), choose_windows(motions, seconds)
        self.scored = np.concatenate(
            [window.times >= min(LEAD_IN_S, window.times[-1] / 2) for window in self.windows]
        )
        self.command = np.concatenate([window.command for window in self.windows])
        self.position = np.concatenate([window.position for window in self.windows])
        self.real = self.kinematics(self.position[self.scored])

    def loss(self, servos: Sequence[Servo]) -> float:
        return float(np.linalg.norm(self.differences(servos), axis=2).sum(axis=1).mean())

    def differences(self, servos: Sequence[Servo]) -> np.ndarray:
        """(steps, 2, 3): the vectors whose lengths are the two terms of L."""
        for servo, joint in zip(servos, self.arm.joints, strict=True):
            servo.set_in_model(self.simulate.model, joint)
        mujoco.mj_setConst(self.simulate.model, self.simulate.data)
        try:
            simulated = np.concatenate([self.simulate(window) for window in self.windows])
        except Unstable:
            return np.ones((self.scored.sum(), 2, 3))
        return differences(self.kinematics(simulated[self.scored]), self.real)


def rooted(differences: np.ndarray) -> np.ndarray:
    """Residuals whose squares sum to the loss, so that least squares minimises L itself."""
    lengths = np.hypot(np.linalg.norm(differences, axis=2, keepdims=True), SMOOTH_BELOW)
    return (differences / np.sqrt((lengths + SMOOTH_BELOW) * len(differences))).ravel()


def choose_windows(motions: Sequence[Motion], seconds: float) -> list[Motion]:
    """An even sample, and the windows that command each joint farthest, which show its limits."""
    windows = []
    for motion in motions:
        count = max(1, round(motion.times[-1] / WINDOW_S))
        edges = motion.times.searchsorted(np.arange(count) * motion.times[-1] / count).tolist()
        spans = zip(edges, [*edges[1:], len(motion.times)], strict=True)
        windows += [motion.rows(start, stop) for start, stop in spans if stop - start > 1]
    count = min(len(windows), max(1, round(seconds / WINDOW_S)))
    chosen = set((2 * np.arange(count) + 1) * len(windows) // (2 * count))
    lows, highs = np.stack([np.quantile(w.command, [0.2, 0.8], axis=0) for w in windows], axis=1)
    chosen |= {*lows.argmin(axis=0), *highs.argmax(axis=0)}
    return [windows[index] for index in sorted(chosen)]
