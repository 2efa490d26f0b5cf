"""The tool's pose for many joint positions at once, and the distance between two poses."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from invar.eval.sysid.dynamics.arm import KinematicChain


class ToolPoses(NamedTuple):
    position: np.ndarray  # (T, 3) m
    rotation: Rotation  # (T,), from where it is at rest
    levers: np.ndarray  # (T, joints): how far the tool moves for a unit of each joint


class Kinematics:
    """As a product of exponentials: each joint turns or slides about its axis at rest."""

    def __init__(self, arm: KinematicChain) -> None:
        model, ids = arm.model, [joint.id for joint in arm.joints]
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        tool = data.site(arm.tool) if arm.spec.site(arm.tool) else data.body(arm.tool)
        self.tool, self.rest = tool.xpos.copy(), model.qpos0[model.jnt_qposadr[ids]]
        self.axes, self.anchors = data.xaxis[ids], data.xanchor[ids]
        self.is_hinge = np.array([joint.is_hinge for joint in arm.joints])

    def __call__(self, joints: np.ndarray) -> ToolPoses:
        """(T, joints), in radians and metres."""
        position, rotation = np.tile(self.tool, (len(joints), 1)), Rotation.identity(len(joints))
        levers = np.ones(joints.shape)
        for index in reversed(range(len(self.rest))):
            axis, anchor = self.axes[index], self.anchors[index]
            motion = np.outer(joints[:, index] - self.rest[index], axis)
            if self.is_hinge[index]:
                levers[:, index] = np.linalg.norm(np.cross(axis, position - anchor), axis=1)
                turn = Rotation.from_rotvec(motion)
                position, rotation = anchor + turn.apply(position - anchor), turn * rotation
            else:
                position = position + motion
        return ToolPoses(position, rotation, levers)


def differences(one: ToolPoses, other: ToolPoses) -> np.ndarray:
    """(T, 2, 3): the move (m), and half the turn (rad). L is the mean sum of their lengths.

    Half the angle between two rotations is arcsin(|R1 - R2|_F / (2 sqrt 2)).
    """
    turn = (one.rotation * other.rotation.inv()).as_rotvec()
    return np.stack([one.position - other.position, turn / 2], axis=1)


def distances(one: ToolPoses, other: ToolPoses) -> np.ndarray:
    """(T, 2): the two terms of L."""
    return np.linalg.norm(differences(one, other), axis=2)
