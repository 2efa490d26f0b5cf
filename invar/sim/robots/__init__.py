"""The robots that invar can drive by name."""

from invar.sim.robots import allegro, aloha, builtin
from invar.sim.robots.robot import Arm, Robot

ROBOTS = {robot.name: robot for robot in (builtin.ROBOT, aloha.ROBOT, allegro.ROBOT)}

__all__ = ["ROBOTS", "Arm", "Robot"]
