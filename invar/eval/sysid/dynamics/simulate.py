"""Sending a motion's commands to the simulated arm, open loop."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
import numpy as np

from invar.data.real.joint_logs import Motion
from invar.errors import InvarError
from invar.eval.sysid.dynamics.arm import KinematicChain

MAX_PAUSE_S = 10.0  # the arm has long settled by then
_Off = mujoco.mjtDisableBit


class Unstable(InvarError):
    pass


class Simulator:
    """The arm moves in free space: a log does not say where anything else was."""

    def __init__(self, arm: KinematicChain, model: mujoco.MjModel | None = None) -> None:
        self.arm, self.model = arm, copy.copy(model or arm.model)
        model = self.model
        model.opt.disableflags |= _Off.mjDSBL_CONTACT | _Off.mjDSBL_SENSOR
        self.data = mujoco.MjData(model)
        ids, self.actuators = [j.id for j in arm.joints], [j.actuator for j in arm.joints]
        self.qpos, self.dofs = model.jnt_qposadr[ids], model.jnt_dofadr[ids]
        self.controls = model.actuator_ctrladr[self.actuators]
        self.gears = model.actuator_gear[model.actuator_outadr[self.actuators], 0]

    def __call__(self, motion: Motion) -> np.ndarray:
        """(T, joints): where it is at each row's time. Each command is held until the next."""
        model, data = self.model, self.data
        controls = np.zeros((len(motion.times), model.nu))
        controls[:, self.controls] = motion.command * self.gears
        self._start(motion, controls[0])
        elapsed = np.cumsum(np.diff(motion.times).clip(max=MAX_PAUSE_S))
        counts = np.diff(np.rint(elapsed / model.opt.timestep), prepend=0).astype(int)
        ctrl, qpos, states = data.ctrl, data.qpos, np.empty((len(controls), model.nq))
        states[0] = qpos
        with _quietly():
            for row, count in enumerate(counts.tolist()):
                ctrl[:] = controls[row]
                mujoco.mj_step(model, data, count)
                states[row + 1] = qpos
        if data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number:
            raise Unstable(
                f"{self.arm.name} becomes unstable in {motion.name}. Give it a smaller timestep, "
                'or integrator="implicitfast".'
            )
        return states[:, self.qpos]

    def _start(self, motion: Motion, control: np.ndarray) -> None:
        """At rest where the log begins, as if the first command had always been in force."""
        model, data = self.model, self.data
        mujoco.mj_resetData(model, data)
        data.qpos[self.qpos] = motion.position[0]
        for actuator, value in zip(self.actuators, control[self.controls], strict=True):
            if length := model.actuator_history[actuator, 0]:
                mujoco.mj_initCtrlHistory(model, data, actuator, None, np.full(length, value))
            if model.actuator_actnum[actuator]:  # a filter on the command
                data.act[model.actuator_actadr[actuator]] = value


@contextmanager
def _quietly() -> Iterator[None]:
    """MuJoCo would print its warnings, and write them to a file in the working folder."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)
