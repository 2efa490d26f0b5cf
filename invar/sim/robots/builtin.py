"""A six-joint arm with a parallel gripper, made of primitives so that it needs no download."""

from typing import Any

import mujoco
import numpy as np

from invar.sim.render.camera import look_at
from invar.sim.robots.robot import Arm, Robot

Geom = mujoco.mjtGeom
SHELL = (0.85, 0.86, 0.88, 1)
MOTOR = (0.2, 0.21, 0.24, 1)
ACCENT = (0.9, 0.45, 0.12, 1)
Y = (0, 1, 0)
Z = (0, 0, 1)
FINGER_TRAVEL = 0.045

# name, distance from the joint before (m), axis, limit (rad), radius (m), stiffness
JOINTS = [
    ("waist", 0.05, Z, 2.8, 0.045, 300),
    ("shoulder", 0.09, Y, 1.9, 0.042, 400),
    ("elbow", 0.30, Y, 2.6, 0.036, 300),
    ("forearm", 0.14, Z, 2.8, 0.027, 100),
    ("wrist", 0.14, Y, 2.1, 0.028, 100),
    ("hand", 0.055, Z, 3.0, 0.026, 40),
]


def build() -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    # The arm touches the table and the objects, but not itself.
    spec.default.geom.contype = 2
    spec.default.geom.conaffinity = 1
    body = spec.worldbody.add_body(name="base", pos=(-0.38, 0, 0))
    body.add_geom(type=Geom.mjGEOM_BOX, size=(0.075, 0.075, 0.006), pos=(0, 0, 0.006), rgba=MOTOR)
    for name, length, axis, limit, radius, stiffness in JOINTS:
        _add_rod(body, (0, 0, 0.012), (0, 0, length - 0.01), 0.85 * radius, SHELL)
        body = body.add_body(name=name, pos=(0, 0, length), gravcomp=1)
        body.add_joint(name=name, axis=axis, range=(-limit, limit), armature=0.1, damping=1)
        half = np.multiply(axis, 1.1 * radius if axis == Y else 0.012)
        _add_rod(body, -half, half, radius, MOTOR)
        if axis == Y:
            _add_rod(body, -1.12 * half, 1.12 * half, 0.6 * radius, ACCENT)
        _add_servo(spec, name, stiffness, (-limit, limit))
    spec.joint("elbow").range[0] = 0.3  # Any straighter, IK shakes at the edge of its reach.
    _add_gripper(spec, body)
    return spec


def _add_gripper(spec: mujoco.MjSpec, hand: mujoco.MjsBody) -> None:
    box = Geom.mjGEOM_BOX
    hand.add_geom(type=box, size=(0.022, 0.045, 0.016), pos=(0, 0, 0.028), rgba=SHELL)
    hand.add_geom(type=box, size=(0.012, 0.062, 0.005), pos=(0, 0, 0.049), rgba=MOTOR)
    hand.add_site(name="tool", pos=(0, 0, 0.125))
    lens = np.array([-0.075, 0, 0.02])
    forward = np.array([0, 0, 0.17]) - lens
    hand.add_camera(name="wrist", pos=lens, xyaxes=look_at(np.zeros(3), forward), fovy=75)
    for name, side in (("left_finger", 1), ("right_finger", -1)):
        finger = hand.add_body(name=name, pos=(0, 0, 0.054), gravcomp=1)
        finger.add_joint(
            name=name,
            type=mujoco.mjtJoint.mjJNT_SLIDE,
            axis=(0, side, 0),
            range=(0, FINGER_TRAVEL),
            armature=0.2,
            damping=5,
        )
        finger.add_geom(
            type=box, size=(0.012, 0.007, 0.022), pos=(0, 0.01 * side, 0.022), rgba=ACCENT
        )
        finger.add_geom(
            type=box,
            size=(0.01, 0.005, 0.023),
            pos=(0, 0.005 * side, 0.062),
            rgba=MOTOR,
            friction=(1.5, 0.02, 0.001),
            condim=4,
        )
    coupling = spec.add_equality(
        type=mujoco.mjtEq.mjEQ_JOINT, name1="left_finger", name2="right_finger"
    )
    coupling.data[:5] = (0, 1, 0, 0, 0)
    _add_servo(spec, "left_finger", 600, (0, FINGER_TRAVEL))


def _add_rod(body: mujoco.MjsBody, start: Any, end: Any, radius: float, rgba: Any) -> None:
    body.add_geom(type=Geom.mjGEOM_CYLINDER, fromto=(*start, *end), size=(radius, 0, 0), rgba=rgba)


def _add_servo(
    spec: mujoco.MjSpec, joint: str, stiffness: float, limits: tuple[float, float]
) -> None:
    actuator = spec.add_actuator(
        name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrlrange=limits
    )
    actuator.set_to_position(kp=stiffness, dampratio=1)


ROBOT = Robot(
    name="builtin",
    build=build,
    arms=(
        Arm(
            home={"waist": 0, "shoulder": 0.2, "elbow": 1.5, "forearm": 0, "wrist": 1.4, "hand": 0},
            tool="tool",
            hand_poses={"open": {"left_finger": FINGER_TRAVEL}, "closed": {"left_finger": 0}},
        ),
    ),
    workspace=(0.14, 0.22),
    table=(-0.52, 0.32, -0.42, 0.42),
)
