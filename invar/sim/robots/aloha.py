"""ALOHA: two arms with parallel grippers, facing each other across the table."""

import mujoco
import numpy as np

from invar.sim.robots import menagerie
from invar.sim.robots.robot import Arm, Robot

HEADINGS = {"left": 0.0, "right": np.pi}
HOME = {
    "waist": 0,
    "shoulder": -0.8,
    "elbow": 0.6,
    "forearm_roll": 0,
    "wrist_angle": 1.2,
    "wrist_rotate": 0,
}


def build() -> mujoco.MjSpec:
    spec = menagerie.load("aloha", "aloha")
    for camera in list(spec.worldbody.cameras):  # These stand far off, where people would.
        spec.delete(camera)
    for side in HEADINGS:
        spec.body(f"{side}/base_link").pos[1:] = 0  # It stands on the table, which has no frame.
        spec.body(f"{side}/gripper_link").add_site(
            name=f"{side}/tool", pos=(0.135, 0, -0.003), quat=(1, 0, 1, 0)
        )
    return spec


ROBOT = Robot(
    name="aloha",
    build=build,
    arms=tuple(
        Arm(
            home={f"{side}/{joint}": angle for joint, angle in HOME.items()},
            tool=f"{side}/tool",
            hand_poses={"open": {f"{side}/gripper": 0.037}, "closed": {f"{side}/gripper": 0.002}},
            heading=heading,
        )
        for side, heading in HEADINGS.items()
    ),
    workspace=(0.16, 0.2),
    table=(-0.65, 0.65, -0.38, 0.38),
    facing=-90,
    view_scale=1.15,
    object_scale=0.9,
    credits=(menagerie.credit("ALOHA", "Trossen Robotics", "BSD-3-Clause"),),
)
