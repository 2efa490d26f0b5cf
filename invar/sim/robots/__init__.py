"""The robots that invar can drive by name."""

from invar.sim.robots import builtin
from invar.sim.robots.robot import Robot

ROBOTS = {robot.name: robot for robot in (builtin.ROBOT,)}

__all__ = ["ROBOTS", "Robot"]
