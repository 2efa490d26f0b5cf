"""The servo model: MuJoCo's position actuator, its joint's losses, and a delay."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from invar.eval.sysid.dynamics.arm import Joint

LINEAR_INTERPOLATION = 1  # between stored commands, so that a delay need not be whole steps


@dataclass(frozen=True)
class Servo:
    """The parameters of one position servo and its joint, in SI units on the joint's side."""

    gain: float
    damping: float  # the actuator's and the joint's together
    servo_share: float  # the actuator's part of the damping, which counts towards the torque limit
    friction: float
    armature: float
    torque_limit: float  # inf if there is none
    lowest_command: float
    highest_command: float
    delay: float

    @classmethod
    def from_model(cls, model: mujoco.MjModel, joint: Joint) -> "Servo":
        servo_damping = -model.actuator_biasprm[joint.actuator, 2] * joint.gear**2
        damping = servo_damping + model.dof_damping[joint.dof]
        limits = np.sort(model.actuator_ctrlrange[joint.control] / joint.gear)
        force = np.abs(model.actuator_forcerange[joint.actuator] * joint.gear).max()
        values = (
            model.actuator_gainprm[joint.actuator, 0] * joint.gear**2,
            damping,
            servo_damping / damping if damping else 0,
            model.dof_frictionloss[joint.dof],
            model.dof_armature[joint.dof],
            force if model.actuator_forcelimited[joint.actuator] else math.inf,
            *(limits if model.actuator_ctrllimited[joint.control] else (-math.inf, math.inf)),
            model.actuator_delay[joint.actuator],
        )
        return cls(*map(float, values))

    def set_in_model(self, model: mujoco.MjModel, joint: Joint) -> None:
        """Write the parameters into a model that can hold the delay. Call `mj_setConst` after."""
        kp, kv, forces, commands = self._as_actuator(joint.gear)
        model.actuator_gainprm[joint.actuator, 0] = kp
        model.actuator_biasprm[joint.actuator, 1:3] = (-kp, -kv)
        model.actuator_forcelimited[joint.actuator] = True
        model.actuator_forcerange[joint.actuator] = forces
        model.actuator_ctrllimited[joint.control] = True
        model.actuator_ctrlrange[joint.control] = commands
        model.actuator_delay[joint.actuator] = self.delay
        model.dof_damping[joint.dof] = self.damping * (1 - self.servo_share)
        model.dof_frictionloss[joint.dof] = self.friction
        model.dof_armature[joint.dof] = self.armature

    def set_in_spec(self, spec: mujoco.MjSpec, joint: Joint, timestep: float) -> None:
        actuator = spec.actuators[joint.actuator]
        spec_joint = spec.joints[joint.id]
        kp, kv, forces, commands = self._as_actuator(joint.gear)
        actuator.gainprm[0] = kp
        actuator.biasprm[1:3] = (-kp, -kv)
        if math.isfinite(self.torque_limit):
            actuator.forcelimited = True
            actuator.forcerange = forces
        if np.isfinite(commands).any():
            actuator.ctrllimited = True
            actuator.ctrlrange = commands.clip(-1e6, 1e6)
            actuator.inheritrange = 0
        actuator.delay = self.delay
        if self.delay:
            reserve_history(actuator, self.delay, timestep)
        spec_joint.damping[0] = self.damping * (1 - self.servo_share)
        spec_joint.frictionloss = self.friction
        spec_joint.armature = self.armature

    def _as_actuator(self, gear: float) -> tuple[float, float, np.ndarray, np.ndarray]:
        """The actuator's kp, kv, forcerange and ctrlrange."""
        return (
            self.gain / gear**2,
            self.damping * self.servo_share / gear**2,
            np.array([-1, 1]) * self.torque_limit / abs(gear),
            np.sort(np.array([self.lowest_command, self.highest_command]) * gear),
        )


def reserve_history(actuator: mujoco.MjsActuator, delay: float, timestep: float) -> None:
    """Give the actuator a history of commands that is long enough for this delay."""
    actuator.nsample = math.ceil(delay / timestep) + 1
    actuator.interp = LINEAR_INTERPOLATION
