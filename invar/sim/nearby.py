"""Poses near recorded ones, which cover the same workspace and repeat none of them."""

from dataclasses import replace

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from invar.sim import roles
from invar.sim.mjcf import Joint
from invar.sim.poses.constraints import close_chains, couple_joints
from invar.sim.state import SceneState

METERS_PER_RADIAN = 0.25  # How far slides and free bodies move, for each radian of jitter.
INDEPENDENT_SHARE = 0.25  # The size of a free body's own move, relative to the shared move.


class NearbyPoses:
    """Samples a recorded state and adds Gaussian noise of `jitter` radians to its hinges."""

    def __init__(self, model: mujoco.MjModel, states: np.ndarray, jitter: float) -> None:
        self.model = model
        self.states = states
        self.jitter = jitter
        self.recorded_std = states.std(axis=0)
        data = mujoco.MjData(model)
        mujoco.mj_fwdPosition(model, data)
        self._is_soft = roles.soft_bodies(model)[model.jnt_bodyid] | roles.rope_joints(model, data)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.jitter_state(rng, SceneState(self.states[rng.integers(len(self.states))])).qpos

    def jitter_state(self, rng: np.random.Generator, state: SceneState) -> SceneState:
        """A state near this one, with the same mocap poses and edits."""
        model = self.model
        qpos = state.qpos.copy()
        for joint, (kind, start) in enumerate(zip(model.jnt_type, model.jnt_qposadr, strict=True)):
            if self._is_soft[joint]:
                continue  # Noise on each of its points would shred cloth.
            if kind == Joint.mjJNT_BALL:
                mujoco.mju_quatIntegrate(qpos[start : start + 4], rng.normal(0, self.jitter, 3), 1)
            elif kind != Joint.mjJNT_FREE:
                scale = self.jitter * (1 if kind == Joint.mjJNT_HINGE else METERS_PER_RADIAN)
                # A joint that stood still in the recording stays still.
                moved = qpos[start] + rng.normal(0, min(scale, self.recorded_std[start]))
                if model.jnt_limited[joint]:
                    low, high = model.jnt_range[joint]
                    moved = np.clip(moved, min(low, qpos[start]), max(high, qpos[start]))
                qpos[start] = moved
        self._move_free_bodies(rng, qpos)
        couple_joints(model, qpos)
        if model.neq:
            data = mujoco.MjData(model)
            data.qpos[:] = qpos
            close_chains(model, data)
            qpos = data.qpos.copy()
        return replace(state, qpos=qpos)

    def _move_free_bodies(self, rng: np.random.Generator, qpos: np.ndarray) -> None:
        """Slide and turn the free bodies mostly together, so that few end up inside one another."""
        starts = self.model.jnt_qposadr[self.model.jnt_type == Joint.mjJNT_FREE]
        if not len(starts):
            return
        center = np.mean([qpos[start : start + 3] for start in starts], axis=0)
        shared_turn, shared_slide = self._planar_move(rng, 1)
        for start in starts:
            turn, slide = self._planar_move(rng, INDEPENDENT_SHARE)
            position = qpos[start : start + 3]
            position[:] = center + shared_turn.apply(position - center) + shared_slide + slide
            xyzw = (turn * shared_turn).as_quat()
            quaternion = qpos[start + 3 : start + 7]
            mujoco.mju_mulQuat(quaternion, np.roll(xyzw, 1), quaternion.copy())

    def _planar_move(self, rng: np.random.Generator, share: float) -> tuple[Rotation, np.ndarray]:
        x, y, yaw = rng.normal(0, share * self.jitter, 3)
        return Rotation.from_rotvec([0, 0, yaw]), METERS_PER_RADIAN * np.array([x, y, 0])
