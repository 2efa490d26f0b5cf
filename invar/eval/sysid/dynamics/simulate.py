"""Open-loop simulation of an arm under a motion's commands."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
import numpy as np

from invar.data.real.joint_logs import Motion
from invar.errors import InvarError
from invar.eval.sysid.dynamics.arm import KinematicChain

MAX_PAUSE_S = 10.0  # The arm has long settled by then.
DISABLED = mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_SENSOR


class UnstableSimulationError(InvarError):
    """The simulation diverged."""


class OpenLoopSimulator:
    """Replays commands on an arm in free space, since a log does not say where obstacles were."""

    def __init__(self, arm: KinematicChain, model: mujoco.MjModel | None = None) -> None:
        self.name = arm.name
        self.model = model = copy.copy(model or arm.model)
        model.opt.disableflags |= DISABLED
        self.data = mujoco.MjData(model)
        self.actuators = [joint.actuator for joint in arm.joints]
        self.qpos = model.jnt_qposadr[[joint.id for joint in arm.joints]]
        self.controls = np.array([joint.control for joint in arm.joints])
        self.gears = np.array([joint.gear for joint in arm.joints])

    def __call__(self, motion: Motion) -> np.ndarray:
        """(T, joints): the positions at each row's time. Each command is held until the next."""
        model = self.model
        data = self.data
        controls = np.zeros((len(motion.times), model.nu))
        controls[:, self.controls] = motion.command * self.gears
        # The arm starts at rest where the log begins, as if the first command had always held.
        mujoco.mj_resetData(model, data)
        data.qpos[self.qpos] = motion.position[0]
        for actuator, value in zip(self.actuators, controls[0, self.controls], strict=True):
            if length := model.actuator_history[actuator, 0]:
                mujoco.mj_initCtrlHistory(model, data, actuator, None, np.full(length, value))
            if model.actuator_actnum[actuator]:  # The actuator filters its command.
                data.act[model.actuator_actadr[actuator]] = value
        elapsed = np.cumsum(np.diff(motion.times).clip(max=MAX_PAUSE_S))
        counts = np.diff(np.rint(elapsed / model.opt.timestep), prepend=0).astype(int)
        ctrl = data.ctrl
        qpos = data.qpos
        states = np.tile(qpos, (len(controls), 1))
        with _without_warnings():
            for row, count in enumerate(counts.tolist()):
                ctrl[:] = controls[row]
                mujoco.mj_step(model, data, count)
                states[row + 1] = qpos
        if data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number:
            raise UnstableSimulationError(
                f"{self.name} becomes unstable in {motion.name}. Give it a smaller timestep, "
                'or integrator="implicitfast".'
            )
        return states[:, self.qpos]


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Silence MuJoCo, which would also write its warnings to a file in the working folder."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)
