"""The grippers that an arm's flange can carry, each driven by one position servo."""

from collections.abc import Callable
from dataclasses import dataclass

import mujoco

from invar.sim.robots import robosuite_models

SERVO = "gripper"
BLACK = (0.07, 0.07, 0.08, 1)


@dataclass(frozen=True, kw_only=True)
class Gripper:
    """A gripper in the frame of the flange: z points out of it, and the fingers close along y."""

    credit: str
    file: str
    """Its model, among robosuite's."""
    driver: str
    """The joint that the servo moves."""
    followers: dict[str, float]
    """The other joints, and how far each moves for a unit of the driver's."""
    open: float
    closed: float
    stiffness: float
    """In N/m for a sliding driver, and N m/rad for a hinge."""
    armature: float
    """The geared motor's inertia. Without it, the couplings give and fingers sink into things."""
    reach: float
    """From the flange to where it holds things (m)."""
    finish: Callable[[mujoco.MjSpec], None] | None = None
    """Corrects the model's looks."""

    def build(self) -> mujoco.MjSpec:
        spec = robosuite_models.load(self.file)
        for joint in spec.joints:
            joint.armature = self.armature
            joint.damping = (0, 0, 0)
            joint.frictionloss = 0
        for name, ratio in self.followers.items():
            spec.joint(name).limited = mujoco.mjtLimited.mjLIMITED_FALSE
            coupling = spec.add_equality(
                type=mujoco.mjtEq.mjEQ_JOINT, name1=name, name2=self.driver, solref=(0.01, 1)
            )
            coupling.data[:5] = (0, ratio, 0, 0, 0)
        servo = spec.add_actuator(
            name=SERVO,
            target=self.driver,
            trntype=mujoco.mjtTrn.mjTRN_JOINT,
            ctrlrange=sorted((self.open, self.closed)),
        )
        servo.set_to_position(kp=self.stiffness, dampratio=1.5)
        for geom in spec.geoms:
            if geom.contype:
                geom.friction = (1.5, 0.02, 0.001)  # rubber
                geom.condim = 4
                geom.solref = (0.01, 1)
        if self.finish:
            self.finish(spec)
        return spec


def _finish_franka(spec: mujoco.MjSpec) -> None:
    """The real hand has pale fingers with black rubber tips."""
    for number, side in ((1, 1), (2, -1)):
        finger = spec.geom(f"finger{number}_visual")
        finger.rgba = (0.88, 0.89, 0.9, 1)
        finger.parent.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=(0.0092, 0.004, 0.0095),
            pos=(0, 0.0038 * side, 0.0448),
            rgba=BLACK,
            contype=0,
            conaffinity=0,
            group=robosuite_models.VISUAL_GROUP,
        )


def _finish_robotiq(spec: mujoco.MjSpec) -> None:
    """The real gripper's pads are black, and its outer knuckles are bare metal."""
    for side in ("left", "right"):
        spec.geom(f"{side}_fingertip_visual").rgba = (0.16, 0.16, 0.17, 1)
        spec.geom(f"{side}_outer_knuckle_visual").rgba = (0.5, 0.5, 0.52, 1)


FRANKA_HAND = Gripper(
    credit=robosuite_models.credit("Franka hand", "Apache-2.0"),
    file="grippers/panda_gripper.xml",
    driver="finger_joint1",
    followers={"finger_joint2": -1},
    open=0.04,
    closed=0,
    stiffness=1000,
    armature=0.5,
    reach=0.094,
    finish=_finish_franka,
)
ROBOTIQ_2F85 = Gripper(
    credit=robosuite_models.credit("Robotiq 2F-85"),
    file="grippers/robotiq_gripper_85.xml",
    driver="finger_joint",
    # Each finger is a parallelogram, so its pad never turns.
    followers={
        "left_inner_finger_joint": -1,
        "left_inner_knuckle_joint": 1,
        "right_outer_knuckle_joint": 1,
        "right_inner_finger_joint": -1,
        "right_inner_knuckle_joint": 1,
    },
    open=0,
    closed=0.8,
    stiffness=4,
    armature=0.005,
    reach=0.145,
    finish=_finish_robotiq,
)
RETHINK = Gripper(
    credit=robosuite_models.credit("Rethink gripper"),
    file="grippers/rethink_gripper.xml",
    driver="l_finger_joint",
    followers={"r_finger_joint": -1},
    open=0.0208,
    closed=-0.0115,
    stiffness=1200,
    armature=0.5,
    reach=0.106,
)
JACO_HAND = Gripper(
    credit=robosuite_models.credit("Jaco hand"),
    file="grippers/jaco_three_finger_gripper.xml",
    driver="joint_thumb",
    followers={
        "joint_index": 1,
        "joint_pinky": 1,
        **{f"joint_{finger}_distal": 0 for finger in ("thumb", "index", "pinky")},
    },
    open=1.1,
    closed=0.25,
    stiffness=4,
    armature=0.005,
    reach=0.185,
)
