"""The robots that invar can drive by name."""

from invar.sim.robots import allegro, aloha, builtin, g1, manipulators, so101
from invar.sim.robots.robot import Arm, Robot

ROBOTS = {
    robot.name: robot
    for robot in (
        builtin.ROBOT,
        aloha.ROBOT,
        allegro.ROBOT,
        g1.ROBOT,
        so101.ROBOT,
        *manipulators.ROBOTS,
    )
}

__all__ = ["ROBOTS", "Arm", "Robot"]
