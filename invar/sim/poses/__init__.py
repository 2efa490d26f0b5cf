"""Random states of a scene that has no recording, each of which could be real."""

from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from invar.sim import roles
from invar.sim.poses import constraints
from invar.sim.poses.loose import LooseItems
from invar.sim.poses.soft import bend_ropes, stretch
from invar.sim.scene import Scene
from invar.sim.state import SceneState
from invar.sim.versions import forward_kinematics

Joint = mujoco.mjtJoint
POSE_TRIES = 40
PENETRATION_M = 0.003
GAP_M = 0.001  # by which a closed chain may be open
MAX_STRETCH = 0.1  # of an edge of a flex
LOCKING_DAMPING = 1e6  # Models hold a joint still with this, as Fetch's does its base.

_samplers: WeakKeyDictionary[Scene, dict[int, "_PoseSampler"]] = WeakKeyDictionary()


def sample_state(rng: np.random.Generator, scene: Scene, spread: float) -> SceneState:
    """A state near one of the keyframes.

    Nothing is pushed into anything else, objects stay on their supports, closed chains stay closed
    and cloth keeps its size.
    """
    keyframe = int(rng.integers(max(scene.model.nkey, 1)))
    samplers = _samplers.setdefault(scene, {})
    if keyframe not in samplers:
        samplers[keyframe] = _PoseSampler(scene, keyframe)
    scene.pose(scene.model.qpos0, samplers[keyframe].data)  # This undoes another state's edits.
    return samplers[keyframe].sample(rng, spread)


class _PoseSampler:
    """Samples around one keyframe, and allows each fault only as far as the keyframe has it."""

    def __init__(self, scene: Scene, keyframe: int) -> None:
        self.model = model = scene.model
        self.scale = scene.scale
        self.data = data = mujoco.MjData(model)
        scene.pose(model.qpos0, data)
        if model.nkey:
            mujoco.mj_resetDataKeyframe(model, data, keyframe)
        mujoco.mj_fwdPosition(model, data)
        self.rest = scene.state(data.qpos, data.mocap_pos, data.mocap_quat)
        self.rest_vertices = data.flexvert_xpos.copy()
        self.ropes = roles.rope_joints(model, data)
        self.loose = LooseItems(scene, data)
        self.max_penetration = self._penetration() + PENETRATION_M
        self.max_gap = constraints.gap(model, data) + GAP_M
        is_locked = model.dof_damping[model.jnt_dofadr] >= LOCKING_DAMPING
        is_soft = roles.soft_bodies(model)[model.jnt_bodyid]
        is_free = model.jnt_type == Joint.mjJNT_FREE
        self.joints = np.flatnonzero(~(is_locked | is_soft | is_free | self.ropes)).tolist()

    def sample(self, rng: np.random.Generator, spread: float) -> SceneState:
        model = self.model
        data = self.data
        # Each try stays nearer to the rest pose, so that a crowded scene still gives a pose.
        for shrink in np.linspace(1, 0, POSE_TRIES) ** 0.5:
            data.qpos[:] = self.rest.qpos
            if model.nmocap:
                data.mocap_pos[:] = self.rest.mocap_pos
                data.mocap_quat[:] = self.rest.mocap_quat
            for joint in self.joints:
                self._move_joint(rng, joint, spread * shrink)
            constraints.couple_joints(model, data.qpos)
            forward_kinematics(model, data)
            bend_ropes(rng, model, data, self.ropes, spread * shrink)
            self.loose.scatter(rng, data, spread * shrink)
            constraints.close_chains(model, data)
            constraints.lead_mocaps(model, data)
            mujoco.mj_fwdPosition(model, data)
            if self._is_plausible():
                if not model.nmocap:
                    return SceneState(data.qpos.copy())
                return SceneState(data.qpos.copy(), data.mocap_pos.copy(), data.mocap_quat.copy())
        return self.rest

    def _is_plausible(self) -> bool:
        return (
            self._penetration() <= self.max_penetration
            and constraints.gap(self.model, self.data) <= self.max_gap
            and stretch(self.model, self.rest_vertices, self.data.flexvert_xpos) <= MAX_STRETCH
        )

    def _penetration(self) -> float:
        return float(-self.data.contact.dist.min(initial=0))

    def _move_joint(self, rng: np.random.Generator, joint: int, spread: float) -> None:
        model = self.model
        qpos = self.data.qpos
        kind = Joint(int(model.jnt_type[joint]))  # A NumPy integer is slow to compare with these.
        start = model.jnt_qposadr[joint]
        limited = model.jnt_limited[joint]
        low, high = model.jnt_range[joint]
        if kind == Joint.mjJNT_BALL:
            swing = rng.uniform(-1, 1, 3) * spread * (high if limited else np.pi)
            mujoco.mju_quatIntegrate(qpos[start : start + 4], swing, 1)
            return
        # Slides are mostly fingers and drawers, which use more of their travel.
        span = np.pi if kind == Joint.mjJNT_HINGE else 0.5 * self.scale
        if limited:
            span = min(span, high - low) if kind == Joint.mjJNT_HINGE else 2 * (high - low)
        ends = qpos[start] + spread * span * np.array([-1, 1])
        qpos[start] = rng.uniform(*(ends.clip(low, high) if limited else ends))
