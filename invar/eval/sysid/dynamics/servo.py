"""The servo model: MuJoCo's position actuator, its joint's losses, and a delay."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from invar.eval.sysid.dynamics.arm import Joint

LINEAR = 1  # interpolation between stored commands, so that a delay need not be whole steps


@dataclass(frozen=True)
class Servo:
    gain: float
    damping: float  # the actuator's and the joint's together
    servo_share: float  # the actuator's part of it, which counts towards the torque limit
    friction: float
    armature: float
    torque_limit: float  # inf if there is none
    lowest_command: float
    highest_command: float
    delay: float

    @classmethod
    def of(cls, model: mujoco.MjModel, joint: Joint) -> "Servo":
        index, dof = joint.actuator, model.jnt_dofadr[joint.id]
        control, gear = model.actuator_ctrladr[index], _gear(model, joint)
        own = -model.actuator_biasprm[index, 2] * gear**2
        damping = own + model.dof_damping[dof]
        limits = np.sort(model.actuator_ctrlrange[control] / gear)
        force = np.abs(model.actuator_forcerange[index] * gear).max()
        values = (
            model.actuator_gainprm[index, 0] * gear**2,
            damping,
            own / damping if damping else 0,
            model.dof_frictionloss[dof],
            model.dof_armature[dof],
            force if model.actuator_forcelimited[index] else math.inf,
            *(limits if model.actuator_ctrllimited[control] else (-math.inf, math.inf)),
            model.actuator_delay[index],
        )
        return cls(*map(float, values))

    def set_in_model(self, model: mujoco.MjModel, joint: Joint) -> None:
        """The model needs room for the delay, and `mj_setConst` afterwards."""
        index, dof = joint.actuator, model.jnt_dofadr[joint.id]
        control = model.actuator_ctrladr[index]
        kp, kv, forces, commands = self._as_actuator(_gear(model, joint))
        model.actuator_gainprm[index, 0], model.actuator_biasprm[index, 1:3] = kp, (-kp, -kv)
        model.actuator_forcelimited[index], model.actuator_forcerange[index] = True, forces
        model.actuator_ctrllimited[control], model.actuator_ctrlrange[control] = True, commands
        model.actuator_delay[index] = self.delay
        model.dof_damping[dof] = self.damping * (1 - self.servo_share)
        model.dof_frictionloss[dof], model.dof_armature[dof] = self.friction, self.armature

    def set_in_spec(self, spec: mujoco.MjSpec, model: mujoco.MjModel, joint: Joint) -> None:
        actuator, hinge = spec.actuators[joint.actuator], spec.joints[joint.id]
        kp, kv, forces, commands = self._as_actuator(_gear(model, joint))
        actuator.gainprm[0], actuator.biasprm[1:3] = kp, (-kp, -kv)
        if math.isfinite(self.torque_limit):
            actuator.forcelimited, actuator.forcerange = True, forces
        if np.isfinite(commands).any():
            actuator.ctrllimited, actuator.ctrlrange = True, commands.clip(-1e6, 1e6)
            actuator.inheritrange = 0
        actuator.delay = self.delay
        if self.delay:
            make_room(actuator, self.delay, model.opt.timestep)
        hinge.damping[0] = self.damping * (1 - self.servo_share)
        hinge.frictionloss, hinge.armature = self.friction, self.armature

    def _as_actuator(self, gear: float) -> tuple[float, float, np.ndarray, np.ndarray]:
        return (
            self.gain / gear**2,
            self.damping * self.servo_share / gear**2,
            np.array([-1, 1]) * self.torque_limit / abs(gear),
            np.sort(np.array([self.lowest_command, self.highest_command]) * gear),
        )


def make_room(actuator: mujoco.MjsActuator, delay: float, timestep: float) -> None:
    actuator.nsample, actuator.interp = math.ceil(delay / timestep) + 1, LINEAR


def _gear(model: mujoco.MjModel, joint: Joint) -> float:
    return model.actuator_gear[model.actuator_outadr[joint.actuator], 0]
