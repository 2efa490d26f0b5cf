"""Scattering free bodies and cloth over whatever they lie on."""

from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from invar.sim import roles
from invar.sim.poses.soft import UP, bend
from invar.sim.scene import Scene
from invar.sim.versions import forward_kinematics
from invar.sim.visibility import cast_ray, collides, geom_corners

PLACE_TRIES = 12
LEVEL_M = 0.01  # Two flat supports whose heights differ by more are not the same surface.
_FOOTPRINT = 0.5 * np.array([[0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])


@dataclass(frozen=True)
class _Support:
    """What lies under an item at rest."""

    probes: np.ndarray  # (5, 3), points at the height of the item's top
    heights: np.ndarray  # (5,), of the surface under each. It is -inf where there is none.
    is_rough: bool  # a height field
    clearance: float  # m, by which the item hangs above it


class LooseItems:
    """The free bodies and the flexes of a scene, each with its support in the rest pose."""

    def __init__(self, scene: Scene, data: mujoco.MjData) -> None:
        self.model = model = scene.model
        self.scale = scene.scale
        free_joints = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)
        roots = model.body_rootid[model.geom_bodyid]
        is_robot = np.array(scene.body_roles) == "robot"
        is_loose = np.isin(roots, model.jnt_bodyid[free_joints]) & ~scene.scenery
        self._ground = collides(model) & ~is_loose & ~is_robot[model.geom_bodyid]
        self._has_weight = bool(model.opt.gravity[2] < 0)
        corners = geom_corners(model, data)
        self._bodies: dict[int, _Support] = {}
        # Each body that lies in a hand has the hand's body, inverse orientation and position.
        self._carried: dict[int, tuple[int, Rotation, np.ndarray]] = {}
        for joint in free_joints.tolist():
            body = model.jnt_bodyid[joint]
            points = corners[roots == body].reshape(-1, 3)
            if len(points) and scene.body_roles[body] == "scenery":
                continue  # Furniture carries other things.
            points = points if len(points) else data.xpos[[body]]
            hands = collides(model) & is_robot[model.geom_bodyid] & (roots != body)
            if carrier := self._find_carrier(data, points, hands):
                self._carried[joint] = (
                    carrier,
                    _orientation(data, carrier).inv(),
                    data.xpos[carrier].copy(),
                )
            else:
                falls = not is_robot[body] and not model.body_gravcomp[body]
                self._bodies[joint] = self._support(data, points, falls)
        is_moving = roles.soft_bodies(model) & (model.body_jntnum == 3)
        self._flexes = []
        for flex in range(model.nflex):
            bodies = np.unique(roles.bodies_of(model, "flex", flex))
            points = data.flexvert_xpos[model.flex_vertadr[flex] :][: model.flex_vertnum[flex]]
            if is_moving[bodies].any():
                support = self._support(data, points - model.flex_radius[flex] * UP, falls=True)
                self._flexes.append((flex, bodies, is_moving[bodies], support))

    def scatter(self, rng: np.random.Generator, data: mujoco.MjData, spread: float) -> None:
        """Slide and turn each item. `data` must hold the kinematics of its qpos."""
        model = self.model
        for joint, support in self._bodies.items():
            pose = data.qpos[model.jnt_qposadr[joint] :][:7]
            turn, shift = self._sample_move(rng, data, support, spread)
            _move(pose, turn, support.probes[0], shift)
        if self._flexes or self._carried:
            forward_kinematics(model, data)
        for joint, (carrier, undo, position) in self._carried.items():
            pose = data.qpos[model.jnt_qposadr[joint] :][:7]
            _move(pose, _orientation(data, carrier) * undo, position, data.xpos[carrier] - position)
        for flex, bodies, is_moving, support in self._flexes:
            points = data.xpos[bodies]
            moved = bend(rng, points, model.flex_dim[flex], spread)
            moved = moved + (points[:, 2].min() - moved[:, 2].min()) * UP
            if not is_moving.all():  # It is pinned, so it moves less the nearer it is to a pin.
                distances = KDTree(points[~is_moving]).query(points)[0]
                moved = points + (moved - points) * (distances / distances.max())[:, None] / 2
            elif not model.body_weldid[model.body_parentid[bodies]].any():
                turn, shift = self._sample_move(rng, data, support, spread)
                moved = support.probes[0] + turn.apply(moved - support.probes[0]) + shift
            joints = model.body_jntadr[bodies[is_moving], None] + np.arange(3)
            slides = np.einsum("bjx,bx->bj", data.xaxis[joints], (moved - points)[is_moving])
            data.qpos[model.jnt_qposadr[joints]] += slides

    def _sample_move(
        self, rng: np.random.Generator, data: mujoco.MjData, support: _Support, spread: float
    ) -> tuple[Rotation, np.ndarray]:
        """A turn about the item's middle and a shift, after which it is supported as before."""
        middle = support.probes[0]
        held = np.isfinite(support.heights)
        for shrink in np.linspace(1, 0, PLACE_TRIES, endpoint=False):
            shift = np.append(shrink * spread * 0.4 * self.scale * rng.uniform(-1, 1, 2), 0)
            turn = Rotation.from_rotvec(shrink * spread * 4 * np.pi * rng.uniform(-1, 1) * UP)
            if not held.any():
                return turn, shift
            probes = middle + turn.apply(support.probes[held] - middle) + shift
            above = self.scale * UP * support.is_rough  # A slope may rise over the item's top.
            heights = np.array([self._below(data, probe + above)[0] for probe in probes])
            rise = heights.max() - support.heights.max()
            is_level = np.abs(heights - support.heights[held]).max() < LEVEL_M
            if is_level or (support.is_rough and np.isfinite(heights).all()):
                return turn, shift + (rise - support.clearance) * UP
        return Rotation.identity(), -support.clearance * UP

    def _support(self, data: mujoco.MjData, points: np.ndarray, falls: bool) -> _Support:
        low = points.min(axis=0)
        high = points.max(axis=0)
        probes = (low + high) / 2 + _FOOTPRINT * (high - low) / 2
        probes[:, 2] = high[2] + LEVEL_M
        heights, geoms = np.array([self._below(data, probe) for probe in probes]).T
        if not self._has_weight or not np.isfinite(heights).any():
            return _Support(probes, np.full(len(probes), -np.inf), False, 0.0)
        kind = self.model.geom_type[int(geoms[heights.argmax()])]
        clearance = max(0.0, low[2] - heights.max()) * falls
        return _Support(probes, heights, bool(kind == mujoco.mjtGeom.mjGEOM_HFIELD), clearance)

    def _find_carrier(self, data: mujoco.MjData, points: np.ndarray, hands: np.ndarray) -> int:
        """The body of the robot that the points lie on, as a cube does on a palm, or else 0."""
        middle = points.mean(axis=0)
        distance, geom = cast_ray(self.model, data, middle, -UP, hands)
        is_first = geom >= 0 and middle[2] - distance > self._below(data, middle)[0]
        return int(self.model.geom_bodyid[geom]) if is_first else 0

    def _below(self, data: mujoco.MjData, point: np.ndarray) -> tuple[float, int]:
        """The height of the ground under a point, and its geom."""
        distance, geom = cast_ray(self.model, data, point, -UP, self._ground)
        return (point[2] - distance if geom >= 0 else -np.inf), geom


def _orientation(data: mujoco.MjData, body: int) -> Rotation:
    return Rotation.from_quat(np.roll(data.xquat[body], -1))


def _move(pose: np.ndarray, turn: Rotation, pivot: np.ndarray, shift: np.ndarray) -> None:
    """Turn a free joint's position and quaternion about a point, and shift it, in place."""
    pose[:3] = pivot + turn.apply(pose[:3] - pivot) + shift
    mujoco.mju_mulQuat(pose[3:], np.roll(turn.as_quat(), 1), pose[3:].copy())
