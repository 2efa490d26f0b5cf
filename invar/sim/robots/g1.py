"""Unitree G1: a humanoid with three-fingered hands, which stands still at the table."""

import mujoco
import numpy as np

from invar.sim.render.camera import look_at
from invar.sim.robots import menagerie
from invar.sim.robots.robot import Arm, Robot

SIDES = {"left": 1, "right": -1}
PELVIS = (-0.31, 0, 0.072)  # This puts its soles on the floor.
STOOP = 0.15  # rad
GRASP_ANGLE = 0.85  # from the straight fingers towards the palm's normal (rad)

# Angles are the left side's. The right side's are the same, or opposite if the joint is MIRRORED.
MIRRORED = ("roll", "yaw", "hand")
HOME = {
    "shoulder_pitch": -0.6,
    "shoulder_roll": 0.9,
    "shoulder_yaw": -0.15,
    "elbow": -0.25,
    "wrist_roll": 0.55,
    "wrist_pitch": 0,
    "wrist_yaw": -1.1,
}
# Beyond these, IK presses the arm into the trunk, or whips it through a singular pose.
LOWER_LIMITS = {"shoulder_roll": 0.25, "shoulder_yaw": -0.9, "elbow": -0.7, "wrist_pitch": -0.9}
UPPER_LIMITS = {"shoulder_roll": 1.2, "shoulder_yaw": 0.6, "elbow": 1.1, "wrist_pitch": 0.9}
FINGER_STIFFNESS = 4  # N m/rad. The model's own is an arm's, and shoots objects out of the hand.
FINGERS = ("thumb_1", "thumb_2", "index_0", "index_1", "middle_0", "middle_1")
HAND_POSES = {
    "open": (-0.1, 0.2, -0.2, -0.4, -0.2, -0.4),
    "closed": (0.7, 0.7, -1.3, -0.8, -1.3, -0.8),
}


def build() -> mujoco.MjSpec:
    spec = menagerie.load("unitree_g1", "g1_with_hands")
    spec.body("pelvis").pos = PELVIS
    torso = spec.body("torso_link")
    torso.quat = (np.cos(STOOP / 2), 0, np.sin(STOOP / 2), 0)
    gaze = look_at(np.zeros(3), np.array([0.6, 0, -1]))
    torso.add_camera(name="head", pos=(0.08, 0, 0.42), xyaxes=gaze, fovy=75)
    for side, sign in SIDES.items():
        _equip_hand(spec.body(f"{side}_wrist_yaw_link"), side, sign)
        lower = _angles(side, LOWER_LIMITS)
        upper = _angles(side, UPPER_LIMITS)
        for joint in lower:
            spec.joint(joint).range = sorted((lower[joint], upper[joint]))
    for actuator in spec.actuators:
        if "hand" in actuator.name:
            actuator.set_to_position(kp=FINGER_STIFFNESS, dampratio=1, inheritrange=True)
    for geom in spec.geoms:
        if geom.contype:  # The robot touches the table and the objects, but not itself.
            geom.contype = 2
    _freeze_all_but_arms(spec)
    return spec


def _equip_hand(hand: mujoco.MjsBody, side: str, sign: int) -> None:
    cos = np.cos(GRASP_ANGLE)
    sin = sign * np.sin(GRASP_ANGLE)
    grasp = np.array([0.14, -0.076 * sign, 0])
    hand.add_site(name=f"{side}_tool", pos=grasp, xyaxes=(0, 0, 1, -sin, -cos, 0))
    lens = np.array([0.07, 0, 0.085])
    forward = grasp + 0.025 * np.array([cos, -sin, 0]) - lens
    hand.add_camera(name=f"{side}_wrist", pos=lens, xyaxes=look_at(np.zeros(3), forward), fovy=90)


def _freeze_all_but_arms(spec: mujoco.MjSpec) -> None:
    """Merge the legs and trunk into the pelvis, so that masks count them as the robot's base."""
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    spec.delete(spec.joint("floating_base_joint"))
    for joint in list(spec.joints):
        if any(part in joint.name for part in ("hip", "knee", "ankle", "waist")):
            link = joint.parent
            spec.delete(spec.actuator(joint.name))
            spec.delete(joint)
            link.to_frame()


def _angles(side: str, left: dict[str, float]) -> dict[str, float]:
    return {
        f"{side}_{joint}_joint": angle * SIDES[side] if any(m in joint for m in MIRRORED) else angle
        for joint, angle in left.items()
    }


ROBOT = Robot(
    name="g1",
    build=build,
    arms=tuple(
        Arm(
            home=_angles(side, HOME),
            tool=f"{side}_tool",
            hand_poses={
                pose: _angles(side, {f"hand_{f}": a for f, a in zip(FINGERS, angles, strict=True)})
                for pose, angles in HAND_POSES.items()
            },
            # Palm down, the fingers close along the forearm, so the tool heads sideways.
            heading=1.1 * sign,
            orientation_cost=0.05,
        )
        for side, sign in SIDES.items()
    ),
    workspace=(0.08, 0.2),
    table=(-0.2, 0.4, -0.5, 0.5),
    view_scale=1.15,
    object_scale=0.9,
    credits=(menagerie.credit("Unitree G1", "Unitree Robotics", "BSD-3-Clause"),),
)
