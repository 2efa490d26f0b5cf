"""SO-101: a small arm with five joints, one fixed jaw and one that swings."""

import mujoco

from invar.sim.robots import menagerie
from invar.sim.robots.robot import Arm, Robot

GRIP_TORQUE = 0.8  # N m. At the servo's stall torque, the jaw sinks into light objects.


def build() -> mujoco.MjSpec:
    spec = menagerie.load("robotstudio_so101", "so101")
    spec.body("base").pos = (-0.235, 0, 0)
    spec.actuator("gripper").forcerange = (-GRIP_TORQUE, GRIP_TORQUE)
    # The tool is far enough from the fixed jaw for the jaw to come down beside an object.
    spec.body("gripper").add_site(name="tool", pos=(0.013, 0, -0.098), quat=(0, 1, -1, 0))
    return spec


ROBOT = Robot(
    name="so101",
    build=build,
    arms=(
        Arm(
            home={
                "shoulder_pan": 0,
                "shoulder_lift": -0.5,
                "elbow_flex": 0,
                "wrist_flex": 1.5,
                "wrist_roll": -1.2,
            },
            tool="tool",
            hand_poses={"open": {"gripper": 0.65}, "closed": {"gripper": -0.15}},
            heading=0.35,  # This leaves the wrist a quarter turn each way.
            # It can point straight down only within 8 cm of the table.
            orientation_cost=0.03,
            has_fixed_jaw=True,
        ),
    ),
    workspace=(0.06, 0.13),
    table=(-0.33, 0.22, -0.3, 0.3),
    view_scale=0.75,
    object_scale=0.6,
    credits=(menagerie.credit("SO-101", "The Robot Studio", "Apache-2.0"),),
)
