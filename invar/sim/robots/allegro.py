"""The four-fingered Allegro hand on a KUKA iiwa 14."""

import mujoco
import numpy as np
from mink import SO3

from invar.sim.robots import menagerie
from invar.sim.robots.robot import Arm, Robot

HAND = "hand/"  # The prefix of the names of the hand's bodies.
HOME = (0, 0.4, 0, -1.62, 0, 1.12, 0)
FINGER_STIFFNESS = 3.0  # N m/rad
FINGER_TORQUE = 0.7  # N m, as in the real hand

# Metres in the palm's frame: x out of the palm, y to the thumb's side, z along the fingers.
WRIST = np.array([-0.009, 0, -0.095])
PINCH = np.array([0.099, 0.012, 0.01])  # where the fingertips meet the thumb
PINCH_SLANT = np.radians(25)  # from the palm's normal, at which they reach equally far
BRACKET_BEND = np.radians(45)  # This keeps the arm above the hand when it reaches down.
BRACKET_LENGTH = 0.04
LENS = np.array([-0.12, 0, -0.125])  # in the tool's frame

# Four angles (rad) for each of the first, middle and ring fingers and the thumb, from the base out.
FINGERS = ("ff", "mf", "rf", "th")
POSES = {
    "open": (
        (-0.07, 0.0, 1.2, 0.58),
        (0.06, 0.0, 1.24, 0.58),
        (0.19, 0.0, 1.2, 0.58),
        (1.39, 0.3, -0.05, 0.4),
    ),
    "closed": (
        (-0.1, 1.0, 0.92, 0.5),
        (0.04, 1.0, 0.93, 0.5),
        (0.18, 1.02, 0.89, 0.48),
        (1.39, 0.3, 1.05, 0.3),
    ),
    "wrap": (  # with the thumb opposite the middle finger, to hold a tall thing from the side
        (0, 0.9, 1.05, 0.6),
        (0, 0.9, 1.05, 0.6),
        (0, 0.9, 1.05, 0.6),
        (1.39, 0.8, 1.05, 0.3),
    ),
    "flat": ((0, 0.1, 0.1, 0.1), (0, 0.1, 0.1, 0.1), (0, 0.1, 0.1, 0.1), (0.5, 0.4, 0.2, 0.2)),
    "point": ((0, 0.3, 0.2, 0.1), (0, 1.4, 1.4, 0.8), (0, 1.4, 1.4, 0.8), (1.1, 0.4, 0.5, 0.9)),
}


def build() -> mujoco.MjSpec:
    spec = menagerie.load("kuka_iiwa_14", "iiwa14")
    hand = _build_hand()
    spec.body("base").pos = (-0.58, 0, 0)
    for joint in spec.joints:
        # This is the motors' inertia. Without it the contact solver takes the wrist to be far
        # lighter than its servos make it, and whatever the hand holds chatters out of it.
        joint.armature = 2
    # Attaching warns of options that differ.
    spec.option.cone = hand.option.cone
    spec.option.impratio = hand.option.impratio
    hand.option.integrator = spec.option.integrator
    spec.attach(hand, prefix=HAND, site="attachment_site")

    palm = spec.body(f"{HAND}palm")
    tool = SO3.from_y_radians(np.pi / 2 - PINCH_SLANT) @ SO3.from_z_radians(-np.pi / 2)
    palm.add_site(name="tool", pos=PINCH, quat=tool.wxyz, group=4)
    # The camera sits beside the first finger, and sees into the gap between fingers and thumb.
    lens = tool @ SO3.from_rpy_radians(np.radians(145), 0, -np.pi / 2)
    palm.add_camera(name="wrist", pos=PINCH + tool @ LENS, quat=lens.wxyz, fovy=75)
    return spec


def _build_hand() -> mujoco.MjSpec:
    """The hand on its bracket, in the frame of the arm's flange."""
    hand = menagerie.load("wonik_allegro", "right_hand")
    palm = hand.body("palm")
    bend = SO3.from_rpy_radians(0, -BRACKET_BEND, np.pi / 2)
    palm.pos = (0, 0, BRACKET_LENGTH) - bend @ WRIST
    palm.quat = bend.wxyz
    palm.add_geom(
        type=mujoco.mjtGeom.mjGEOM_CAPSULE,
        fromto=(*bend.inverse() @ -palm.pos, *WRIST),
        size=(0.026, 0, 0),
        material="black",
        contype=0,
        conaffinity=0,
    )
    for actuator in hand.actuators:
        actuator.set_to_position(kp=FINGER_STIFFNESS)
        actuator.forcerange = (-FINGER_TORQUE, FINGER_TORQUE)
    for joint in hand.joints:
        joint.armature = 0.003  # Without the geared motors' inertia, fingers sink into things.
    for finger in FINGERS:
        for geom in hand.body(f"{finger}_tip").geoms:
            geom.friction = (1.5, 0.01, 0.001)  # rubber
            geom.condim = 4
    return hand


ROBOT = Robot(
    name="allegro",
    build=build,
    arms=(
        Arm(
            home={f"joint{number}": angle for number, angle in enumerate(HOME, 1)},
            tool="tool",
            hand_poses={
                name: {
                    f"{HAND}{finger}a{number}": angle
                    for finger, angles in zip(FINGERS, pose, strict=True)
                    for number, angle in enumerate(angles)
                }
                for name, pose in POSES.items()
            },
        ),
    ),
    workspace=(0.13, 0.22),
    table=(-0.78, 0.36, -0.5, 0.5),
    view_scale=1.2,
    object_scale=1.1,
    credits=(
        menagerie.credit("KUKA iiwa 14", "Robot Locomotion Group at CSAIL", "BSD-3-Clause"),
        menagerie.credit("Allegro hand", "SimLab", "BSD-2-Clause"),
    ),
)
