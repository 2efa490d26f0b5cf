"""A tabletop for a general encoder: a new room, and many textured objects, in every episode."""

from collections.abc import Sequence

import mujoco
import numpy as np

from invar.sim.objects.catalog import MORE_KINDS
from invar.sim.objects.household import KINDS, Kind
from invar.sim.objects.skins import add_skin, object_color
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.robots import Robot
from invar.sim.scene import Scene
from invar.sim.tasks.rooms import Room
from invar.sim.tasks.tabletop import FOOTPRINT, Tabletop

OBJECT_COUNTS = (3, 10)  # the task's own included
BYSTANDER_SCALES = (0.9, 1.8)
TEXTURED_SHARE = 0.7
MARGIN = 0.25  # m of table around the workspace, at least
MAX_GROWTH = 0.4  # m, on each side of the robot's usual table
HAND_ROOM = 0.06  # m between the workspace and a bystander
BYSTANDER_REACH = 0.33  # m beyond the workspace, at most
FIELD_OF_VIEW = (35, 75)  # degrees, of the free cameras


class VariedTabletop(Tabletop):
    """Lays a task out in a random room, with bystanders: objects that stand beside the workspace.

    Bystanders count as objects in masks. They are fixed and touch nothing, so they cost no physics.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        robot: Robot,
        split: str,
        meshes: Sequence[Kind],
        bank: TextureBank,
    ) -> None:
        self.bank = bank
        self._objects: dict[str, Kind] = {}  # by the body's name
        super().__init__(rng, robot, split, meshes)
        if split == "train":
            self.kinds = (*KINDS[split], *MORE_KINDS)

    def _furnish(self) -> None:
        self._bases = _base_circles(self.robot)
        usual = np.reshape(self.robot.table, (2, 2))
        # Each row is an axis, and each column says how far the table reaches along it, each way.
        signs = np.array([-1, 1])
        reach = usual * signs
        bases = np.array([center for center, _ in self._bases])
        base_reach = (bases[:, :, None] * signs).max(axis=0)
        is_blocked = base_reach > reach  # The robot stands beyond this edge.
        needed = np.maximum(np.array(self.robot.workspace)[:, None] + MARGIN, base_reach + 0.12)
        sampled = self.rng.uniform(np.minimum(needed, reach), reach + MAX_GROWTH)
        self._top = np.where(is_blocked, reach, sampled) * signs
        room = Room(self.spec, self.rng.spawn(1)[0], self.bank, self.split)
        room.furnish(self._top, stands_beside=bool(is_blocked.any()))
        self.spec.visual.global_.fovy = self.rng.uniform(*FIELD_OF_VIEW)

    def add(self, kind: Kind, place: np.ndarray, yaw: float | None = None, scale: float = 1) -> str:
        name = super().add(kind, place, yaw, scale)
        self._objects[name] = kind
        return name

    def _sample_colors(self) -> np.ndarray:
        return np.array([(*object_color(self.rng), 1) for _ in range(2)])

    def compile(self) -> Scene:
        rng = self.rng
        for _ in range(rng.integers(OBJECT_COUNTS[0], OBJECT_COUNTS[1] + 1) - len(self._objects)):
            self._add_bystander()
        for name, kind in self._objects.items():
            if rng.random() < TEXTURED_SHARE:
                add_skin(self.spec, self.spec.body(name), rng, kind)
        return super().compile()

    def _add_bystander(self) -> None:
        rng = self.rng
        scale = rng.uniform(*BYSTANDER_SCALES)
        radius = FOOTPRINT * self.robot.object_scale * scale
        workspace = np.array(self.robot.workspace)
        low = np.maximum(self._top[:, 0] + radius, -workspace - BYSTANDER_REACH)
        high = np.minimum(self._top[:, 1] - radius, workspace + BYSTANDER_REACH)
        taken = [*self._reserved, *self._bases]
        for place in rng.uniform(low, high, (60, 2)):
            is_beside = (abs(place) > workspace + radius + HAND_ROOM).any()
            if is_beside and all(np.linalg.norm(place - at) > radius + r for at, r in taken):
                kinds = self._sample_kinds()
                kind = kinds[int(rng.integers(len(kinds)))]
                name = self.add(kind, self.reserve(place, radius), scale=scale)
                body = self.spec.body(name)
                self.spec.delete(body.joints[0])
                body.pos[2] = 0
                for geom in body.geoms:
                    geom.contype = geom.conaffinity = 0
                self.fixtures.append(name)
                return


def _base_circles(robot: Robot) -> list[tuple[np.ndarray, float]]:
    """A center (x, y) and a radius for each part of the robot that never moves."""
    model = robot.model
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    first_joints = model.dof_jntid[model.dof_parentid < 0]
    fixed = data.geom_xpos[model.body_weldid[model.geom_bodyid] == 0]
    return [(point[:2], 0.14) for point in np.concatenate([data.xanchor[first_joints], fixed])]
