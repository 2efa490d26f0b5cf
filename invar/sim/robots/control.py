"""From goals in task space to controls, by inverse kinematics.

Each motion is a generator of control vectors, one for each control step. It never touches the
simulation, so an expert can act only as a policy can.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

import mink
import mujoco
import numpy as np
from scipy.interpolate import PchipInterpolator

from invar.sim.robots import Arm, Robot

CONTROL_HZ = 20
HAND_SPEED = 0.45  # m/s
TURN_SPEED = 3.0  # rad/s
JOINT_SPEED = 1.6  # rad/s
MIN_MOVE_S = 0.35
UP = np.array([0, 0, 1.0])

Motion = Iterator[np.ndarray]
Controllers = list["IKController"]  # One for each of the robot's arms.


def servo(model: mujoco.MjModel, joint: str) -> int:
    """The actuator that drives `joint`."""
    on_a_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    drives_it = on_a_joint & (model.actuator_trnid[:, 0] == model.joint(joint).id)
    return int(np.flatnonzero(drives_it)[0])


def go_home(robot: Robot, model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Put every arm at rest, with its hand about to open."""
    for arm in robot.arms:
        for joint, angle in arm.home.items():
            data.joint(joint).qpos[:] = data.ctrl[servo(model, joint)] = angle
        for actuator, control in arm.hand_poses["open"].items():
            data.actuator(actuator).ctrl[:] = control


def arm_controllers(robot: Robot, data: mujoco.MjData) -> Controllers:
    """A controller for each arm. They share one control vector, so that they can move together."""
    controls = data.ctrl.copy()
    return [IKController(robot, arm, data, controls) for arm in robot.arms]


def together(*motions: Motion) -> Motion:
    """Run several motions at once, until the longest ends."""
    for steps in zip_longest(*motions):
        yield next(controls for controls in reversed(steps) if controls is not None)


def _eased(seconds: float) -> np.ndarray:
    """The share of a move that is done after each control step. It eases in and out."""
    time = np.linspace(0, 1, round(seconds * CONTROL_HZ) + 1)[1:]
    return (1 - np.cos(np.pi * time)) / 2


class IKController:
    """Moves one arm's tool through task space, by differential inverse kinematics."""

    def __init__(self, robot: Robot, arm: Arm, data: mujoco.MjData, controls: np.ndarray) -> None:
        self.robot = robot
        self.arm = arm
        self.data = data
        self._controls = controls
        self.index = robot.arms.index(arm)
        model = robot.model
        # IK keeps its own copy of the state: solving on the live one would disturb a grasp.
        self._ik_state = mink.Configuration(model, data.qpos[: model.nq].copy())
        self._tool_task = mink.FrameTask(
            arm.tool, "site", 1.0, arm.orientation_cost, lm_damping=0.1
        )
        self._posture_task = mink.PostureTask(model, cost=arm.orientation_cost / 30)
        self._posture_task.set_target_from_configuration(self._ik_state)
        self._limits = [mink.ConfigurationLimit(model)]
        self._servos = [servo(model, joint) for joint in arm.home]
        self._joints = [model.joint(joint).qposadr[0] for joint in arm.home]
        self.pose = self._ik_state.get_transform_frame_to_world(arm.tool, "site")  # as commanded

    def down(self, yaw: float = 0, tilt: float = 0) -> mink.SO3:
        """The tool pointing down, turned by `yaw` from its heading and raised by `tilt` (rad)."""
        return mink.SO3.from_rpy_radians(0, np.pi - tilt, self.arm.heading + yaw)

    def move(
        self, position: np.ndarray, rotation: mink.SO3 | None = None, speed: float = 1
    ) -> Motion:
        """Take the tool in a straight line to `position` (m), at `speed` times the usual speed."""
        start = self.pose
        rotation = start.rotation() if rotation is None else rotation
        shift = position - start.translation()
        turn = rotation.minus(start.rotation())
        seconds = max(
            np.linalg.norm(shift) / HAND_SPEED, np.linalg.norm(turn) / TURN_SPEED, MIN_MOVE_S
        )
        for share in _eased(float(seconds) / speed):
            self._solve_ik(start.rotation().plus(share * turn), start.translation() + share * shift)
            yield self._controls.copy()

    @property
    def angles(self) -> np.ndarray:
        """The arm's joint angles, as commanded (rad)."""
        return self._controls[self._servos]

    def move_joints(self, goal: np.ndarray) -> Motion:
        """Take the arm's joints in a straight line to `goal` (rad)."""
        start = self.angles
        qpos = self._ik_state.q
        for share in _eased(max(np.abs(goal - start).max() / JOINT_SPEED, MIN_MOVE_S)):
            qpos[self._joints] = self._controls[self._servos] = start + share * (goal - start)
            self._ik_state.update(qpos)
            self.pose = self._ik_state.get_transform_frame_to_world(self.arm.tool, "site")
            yield self._controls.copy()

    def through(self, poses: Sequence[mink.SE3], times: Sequence[float]) -> Motion:
        """Pass through each pose at its time (s) without stopping, on a spline in joint space."""
        knots = [self.angles]
        for pose in poses:
            *_, end = self.move(pose.translation(), pose.rotation())
            knots.append(end[self._servos])
        steps = np.arange(1, round(times[-1] * CONTROL_HZ) + 1)
        for angles in PchipInterpolator([0, *times], knots)(steps / CONTROL_HZ):
            self._controls[self._servos] = angles
            yield self._controls.copy()

    def swing(self, position: np.ndarray, rotation: mink.SO3, seconds: float) -> Motion:
        """Take the tool to a pose along a straight line in joint space.

        The pose is solved from the home posture, so the wrist can cross its singularity on the way.
        """
        start = self.angles
        qpos = self._ik_state.q
        qpos[self._joints] = list(self.arm.home.values())
        self._ik_state.update(qpos)
        self.pose = self._ik_state.get_transform_frame_to_world(self.arm.tool, "site")
        *_, end = self.move(position, rotation)
        for share in _eased(seconds):
            self._controls[self._servos] = start + share * (end[self._servos] - start)
            yield self._controls.copy()

    def hand(self, pose: str, seconds: float = 0.3) -> Motion:
        """Go to one of the arm's `hand_poses`."""
        goal = {self.robot.model.actuator(k).id: v for k, v in self.arm.hand_poses[pose].items()}
        actuators = list(goal)
        steps = round(seconds * CONTROL_HZ)
        for controls in np.linspace(self._controls[actuators], list(goal.values()), steps + 1)[1:]:
            self._controls[actuators] = controls
            yield self._controls.copy()

    def wait(self, seconds: float) -> Motion:
        for _ in range(round(seconds * CONTROL_HZ)):
            yield self._controls.copy()

    def _solve_ik(self, rotation: mink.SO3, position: np.ndarray) -> None:
        self.pose = mink.SE3.from_rotation_and_translation(rotation, position)
        self._tool_task.set_target(self.pose)
        tasks = [self._tool_task, self._posture_task]
        dt = 1 / CONTROL_HZ
        for _ in range(2):
            velocity = mink.solve_ik(self._ik_state, tasks, dt, "daqp", 1e-4, limits=self._limits)
            self._ik_state.integrate_inplace(velocity, dt)
        self._controls[self._servos] = self._ik_state.q[self._joints]
