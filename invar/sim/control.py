"""Moving a robot's hand through task space, by inverse kinematics and its own actuators."""

from collections.abc import Iterator

import mink
import mujoco
import numpy as np

from invar.sim.robots import Robot

CONTROL_HZ = 20
HAND_SPEED = 0.45  # m/s
MIN_MOVE_S = 0.35


class Controller:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, robot: Robot) -> None:
        self.model, self.data, self.robot = model, data, robot
        for joint, angle in robot.home.items():
            data.joint(joint).qpos[:] = data.actuator(joint).ctrl[:] = angle
        mujoco.mj_forward(model, data)
        # IK keeps its own copy of the state: solving on the live one would disturb a grasp.
        self._plan = mink.Configuration(model, data.qpos.copy())
        self._reach = mink.FrameTask(robot.tool, "site", 1.0, 0.3, lm_damping=0.1)
        self._posture = mink.PostureTask(model, cost=0.01)
        self._posture.set_target_from_configuration(self._plan)
        self._limits = [mink.ConfigurationLimit(model)]
        self._pose = self._plan.get_transform_frame_to_world(robot.tool, "site")

    def move(self, position: np.ndarray, yaw: float, tilt: float = 0) -> Iterator[None]:
        """Take the tool, pointing down, to `position` (m). Yields after each control step."""
        rotation = mink.SO3.from_rpy_radians(0, np.pi - tilt, yaw)
        start, goal = self._pose, mink.SE3.from_rotation_and_translation(rotation, position)
        seconds = max(
            MIN_MOVE_S, float(np.linalg.norm(position - start.translation())) / HAND_SPEED
        )
        for share in np.linspace(0, 1, round(seconds * CONTROL_HZ) + 1)[1:]:
            self._pose = start.interpolate(goal, share)
            self._reach.set_target(self._pose)
            tasks, dt = [self._reach, self._posture], 1 / CONTROL_HZ
            for _ in range(2):
                velocity = mink.solve_ik(self._plan, tasks, dt, "daqp", 1e-4, limits=self._limits)
                self._plan.integrate_inplace(velocity, dt)
            for joint in self.robot.home:
                self.data.actuator(joint).ctrl[:] = self._plan.data.joint(joint).qpos
            yield from self.wait(dt)

    def hand(self, *, closed: bool) -> Iterator[None]:
        pose = self.robot.hand_closed if closed else self.robot.hand_open
        for actuator, control in pose.items():
            self.data.actuator(actuator).ctrl[:] = control
        yield from self.wait(0.3)

    def wait(self, seconds: float) -> Iterator[None]:
        for _ in range(round(seconds * CONTROL_HZ)):
            mujoco.mj_step(self.model, self.data, round(1 / CONTROL_HZ / self.model.opt.timestep))
            yield
