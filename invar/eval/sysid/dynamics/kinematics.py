"""Batched forward kinematics of the tool, and the distance between two of its poses."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from invar.eval.sysid.dynamics.arm import KinematicChain


class ToolPoses(NamedTuple):
    """The tool's pose at each of T steps."""

    position: np.ndarray  # (T, 3) m
    rotation: Rotation  # (T,), relative to its rotation at rest
    levers: np.ndarray  # (T, joints): how far the tool moves for a unit of each joint


class ForwardKinematics:
    """A product of exponentials: each joint turns or slides about its axis at rest."""

    def __init__(self, arm: KinematicChain) -> None:
        model = arm.model
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        tool = data.site(arm.tool) if arm.spec.site(arm.tool) else data.body(arm.tool)
        self.tool = tool.xpos.copy()
        ids = [joint.id for joint in arm.joints]
        rest = model.qpos0[model.jnt_qposadr[ids]]
        self.screws = list(zip(rest, data.xaxis[ids], data.xanchor[ids], strict=True))
        self.is_hinge = np.array([joint.is_hinge for joint in arm.joints])

    def __call__(self, joints: np.ndarray) -> ToolPoses:
        """`joints` is (T, joints), in radians and meters."""
        position = np.tile(self.tool, (len(joints), 1))
        rotation = Rotation.identity(len(joints))
        levers = np.ones(joints.shape)
        for index, (rest, axis, anchor) in reversed(list(enumerate(self.screws))):
            displacement = np.outer(joints[:, index] - rest, axis)
            if self.is_hinge[index]:
                levers[:, index] = np.linalg.norm(np.cross(axis, position - anchor), axis=1)
                turn = Rotation.from_rotvec(displacement)
                position = anchor + turn.apply(position - anchor)
                rotation = turn * rotation
            else:
                position = position + displacement
        return ToolPoses(position, rotation, levers)


def pose_errors(first: ToolPoses, second: ToolPoses) -> np.ndarray:
    """(T, 2, 3): the translation (m) and half the rotation vector (rad) between the poses.

    Half the angle between two rotations is arcsin(|R1 - R2|_F / (2 sqrt 2)).
    """
    turn = (first.rotation * second.rotation.inv()).as_rotvec()
    return np.stack([first.position - second.position, turn / 2], axis=1)


def pose_distances(first: ToolPoses, second: ToolPoses) -> np.ndarray:
    """(T, 2): the position term and the rotation term of the replay loss."""
    return np.linalg.norm(pose_errors(first, second), axis=2)
