"""Single arms that are common in laboratories, each with a gripper or with a bare flange."""

from dataclasses import dataclass, field
from functools import partial

import mujoco
import numpy as np

from invar.sim.render.camera import look_at
from invar.sim.robots import grippers, robosuite_models
from invar.sim.robots.allegro import HAND
from invar.sim.robots.grippers import Gripper
from invar.sim.robots.robot import Arm, Robot

FLANGE = "right_hand"  # robosuite's name for it on every arm
STIFFNESS = 4000  # N m/rad
LAG_S = 0.06  # If joints lagged unequally, the tool would dip into the table as it swept.
ARMATURE = 2  # kg m^2. With a lighter wrist, whatever the hand holds chatters out of it.
BARE_REACH = 0.01  # m from the flange, so that it clears the table where a fingertip would
LENS_OFFSET = 0.075  # m from the flange's axis


@dataclass(frozen=True, kw_only=True)
class Manipulator:
    """An arm without its gripper."""

    credit: str
    folder: str
    """Its model's folder, among robosuite's robots."""
    joints: tuple[str, ...]
    home: tuple[float, ...]
    """Angles (rad) at which the flange points down over the workspace, with its x outwards."""
    setback: float
    """From the middle of the workspace to its base (m)."""
    repaint: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """Colors by the name of a geom, where the model's differ from the real arm's."""


def _numbered(pattern: str, first: int = 1) -> tuple[str, ...]:
    return tuple(pattern.format(number) for number in range(first, first + 7))


PANDA = Manipulator(
    credit=robosuite_models.credit("Franka Panda", "Apache-2.0"),
    folder="panda",
    joints=_numbered("joint{}"),
    home=(0, -0.13, 0, -2.32, 0, 2.19, 0.785),
    setback=0.52,
)
UR5E = Manipulator(
    credit=robosuite_models.credit("Universal Robots UR5e"),
    folder="ur5e",
    joints=tuple(
        f"{name}_joint"
        for name in ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
    ),
    home=(-0.28, -1.61, 1.73, -1.69, -1.57, -1.85),
    setback=0.52,
)
KINOVA3 = Manipulator(
    credit=robosuite_models.credit("Kinova Gen3"),
    folder="kinova3",
    joints=_numbered("Actuator{}"),
    home=(0, 0.28, 0, 1.54, 0, 1.32, -1.57),
    setback=0.45,
)
SAWYER = Manipulator(
    credit=robosuite_models.credit("Rethink Sawyer", "BSD"),
    folder="sawyer",
    joints=_numbered("right_j{}", 0),
    home=(-0.27, -1.31, 0, 1.73, 0, 1.15, -1.69),
    setback=0.6,
)
IIWA = Manipulator(
    credit=robosuite_models.credit("KUKA iiwa 7"),
    folder="iiwa",
    joints=_numbered("joint_{}"),
    home=(0, 0.4, 0, -1.5, 0, 1.24, 0),
    setback=0.54,
    repaint={f"link_{number}_visual": (0.72, 0.73, 0.75, 1) for number in (0, 1, 3, 5, 7)},
)
JACO = Manipulator(
    credit=robosuite_models.credit("Kinova Jaco"),
    folder="jaco",
    joints=_numbered("j2s7s300_joint_{}"),
    home=(3.14, 3.44, 0, 1.61, 0, 4.45, 3.14),
    setback=0.45,
)


def build(arm: Manipulator, gripper: Gripper | None) -> mujoco.MjSpec:
    spec = robosuite_models.load(f"robots/{arm.folder}/robot.xml")
    spec.body("base").pos = (-arm.setback, 0, 0)
    for name, color in arm.repaint.items():
        spec.geom(name).rgba = color
    for name in arm.joints:
        joint = spec.joint(name)
        joint.armature = ARMATURE
        if not joint.range.any():  # It turns without end, but an action space needs bounds.
            joint.range = (-2 * np.pi, 2 * np.pi)
        servo = spec.add_actuator(
            name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrlrange=joint.range
        )
        servo.set_to_position(kp=STIFFNESS, kv=STIFFNESS * LAG_S)
    flange = spec.body(FLANGE)
    if gripper:
        spec.attach(gripper.build(), prefix=HAND, frame=flange.add_frame())
    reach = gripper.reach if gripper else BARE_REACH
    flange.add_site(name="tool", pos=(0, 0, reach), quat=(0, 0, 0, 1), group=4)
    lens = np.array([LENS_OFFSET, 0, max(reach - 0.11, 0.01)])
    forward = np.array([0, 0, max(reach + 0.05, 0.2)]) - lens
    flange.add_camera(name="wrist", pos=lens, xyaxes=look_at(np.zeros(3), forward), fovy=75)
    return spec


def _robot(name: str, arm: Manipulator, gripper: Gripper | None) -> Robot:
    poses: dict[str, dict[str, float]] = {"open": {}, "closed": {}}
    if gripper:
        servo = HAND + grippers.SERVO
        poses = {"open": {servo: gripper.open}, "closed": {servo: gripper.closed}}
    home = dict(zip(arm.joints, arm.home, strict=True))
    return Robot(
        name=name,
        build=partial(build, arm, gripper),
        arms=(Arm(home=home, tool="tool", hand_poses=poses, roams=True),),
        workspace=(0.14, 0.24),
        table=(-arm.setback - 0.2, 0.36, -0.5, 0.5),
        view_scale=1.3,
        credits=(arm.credit, gripper.credit) if gripper else (arm.credit,),
    )


ROBOTS = (
    _robot("panda", PANDA, grippers.FRANKA_HAND),
    _robot("panda_robotiq", PANDA, grippers.ROBOTIQ_2F85),
    _robot("ur5e", UR5E, grippers.ROBOTIQ_2F85),
    _robot("kinova3", KINOVA3, grippers.ROBOTIQ_2F85),
    _robot("sawyer", SAWYER, grippers.RETHINK),
    _robot("iiwa", IIWA, grippers.ROBOTIQ_2F85),
    _robot("jaco", JACO, grippers.JACO_HAND),
    *(_robot(f"{arm.folder}_bare", arm, None) for arm in (PANDA, UR5E, KINOVA3, SAWYER, IIWA)),
)
# The names of those whose two fingers can pick things up.
WITH_GRIPPERS = ("panda", "panda_robotiq", "ur5e", "kinova3", "sawyer", "iiwa")
