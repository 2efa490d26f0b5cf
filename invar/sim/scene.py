"""A compiled model, and what each of its geoms is: robot, object or scenery."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np

SKY = 0
# What is rendered but is not a geom, such as cloth and tendons, gets one mask id for each kind.
DEFORMABLE = 1
OTHER = 2

FURNITURE_RADIUS = 1.0  # m. A body this large, such as a table on a free joint, is not an object.


@dataclass(frozen=True)
class TextureSlots:
    """A group of blank square textures, which every model has and each appearance fills."""

    count: int
    size: int  # px


TEXTURE_SLOTS = {
    "robot": TextureSlots(2, 64),
    "object": TextureSlots(6, 64),
    "scenery": TextureSlots(2, 256),
    "floor": TextureSlots(1, 128),
    "clutter": TextureSlots(2, 64),
}


@dataclass(frozen=True)
class ScenePart:
    """What one mask id shows: a body, or one geom of the world."""

    name: str
    role: str  # robot, object or scenery


class Scene:
    """A compiled model, divided into the parts that masks show, each with its role.

    `fixtures` names bodies that cannot move, but count as objects.
    """

    def __init__(self, spec: mujoco.MjSpec, fixtures: Collection[str] = ()) -> None:
        for name, slots in TEXTURE_SLOTS.items():
            size = slots.size
            # Only planes have a natural 2-D mapping. A cube map wraps any other shape.
            kinds = mujoco.mjtTexture
            kind = kinds.mjTEXTURE_2D if name == "floor" else kinds.mjTEXTURE_CUBE
            for index in range(slots.count):
                texture = spec.add_texture(
                    name=f"invar/{name}{index}", type=kind, width=size, height=size, nchannel=3
                )
                texture.data = bytes(3 * size * size)
        spec.add_material(name="invar/painted")
        self.model = model = spec.compile()
        self.hash = _hash(model)
        self.name = model.names.split(b"\0")[0].decode(errors="replace")

        self.parts = [
            ScenePart("sky", "scenery"),
            ScenePart("deformable", "object"),
            ScenePart("other", "scenery"),
        ]
        self.body_roles = _body_roles(model)
        for name in fixtures:
            self.body_roles[model.body(name).id] = "object"
        self.geom_part = np.zeros(model.ngeom, int)
        part_of: dict[tuple[int, int], int] = {}
        for geom, body in enumerate(model.geom_bodyid):
            owner = (body, geom if body == 0 else -1)
            if owner not in part_of:
                part_of[owner] = len(self.parts)
                name = model.body(body).name if body else model.geom(geom).name
                self.parts.append(ScenePart(name or f"geom {geom}", self.body_roles[body]))
            self.geom_part[geom] = part_of[owner]
        self.is_foreground = np.array([part.role != "scenery" for part in self.parts])

    def ids(self, *roles: str) -> list[int]:
        """The mask ids of the parts that have any of these roles."""
        return [id_ for id_, part in enumerate(self.parts) if part.role in roles]

    def geoms(self, *roles: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.geom_part, self.ids(*roles)))

    def bounds(self, data: mujoco.MjData) -> tuple[np.ndarray, float]:
        """The centre and radius (m) of a sphere around the robot and the objects."""
        geoms = self.geoms("robot", "object")
        points = data.geom_xpos[geoms]
        center = (points.min(axis=0) + points.max(axis=0)) / 2
        reach = np.linalg.norm(points - center, axis=1) + self.model.geom_rbound[geoms]
        return center, float(reach.max())

    def center(self, data: mujoco.MjData) -> np.ndarray:
        """The middle of the scene. It follows a mobile robot's base, and nothing else."""
        model = self.model
        bases = (model.body_parentid == 0) & (np.array(self.body_roles) == "robot")
        travel = (data.xpos - model.body_pos)[bases]
        return model.stat.center + (travel.mean(axis=0) if bases.any() else 0)

    @cached_property
    def distant_floors(self) -> np.ndarray:
        """Mask ids of the planes that no robot or object stands on, as the model is written."""
        model = self.model
        data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(model, data)
        heights = data.geom_xpos[:, 2]
        foreground = self.geoms("robot", "object")
        lowest = (heights - model.geom_rbound)[foreground].min()
        planes = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        return self.geom_part[planes & (heights < lowest - 0.1)]


def _hash(model: mujoco.MjModel) -> str:
    """Hash the shape, kinematics and appearance. A saved model would also hold its files' paths."""
    digest = hashlib.sha256()
    prefixes = ("body_", "jnt_", "geom_", "cam_", "light_", "mat_", "key_")
    names = [name for name in dir(model) if name.startswith(prefixes)]
    for name in (*names, "qpos0", "mesh_vert", "mesh_face", "tex_data"):
        digest.update(np.ascontiguousarray(getattr(model, name)).tobytes())
    return digest.hexdigest()[:16]


def _body_roles(model: mujoco.MjModel) -> list[str]:
    """Each body's role. An actuated tree and its base are a robot, and other movers are objects."""
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    driven = data.moment_colind[: data.moment_rownnz.sum()]
    if not len(driven):  # A model made only for posing has no actuators.
        driven = model.jnt_dofadr[model.jnt_type != mujoco.mjtJoint.mjJNT_FREE]
    robot = np.isin(model.body_treeid, model.dof_treeid[driven])
    for base in set(model.body_parentid[robot]) - {0}:
        robot[base] = True
    robot |= model.body_mocapid[model.body_rootid] >= 0  # such as a floating hand
    moving = model.body_treeid >= 0
    moving[model.geom_bodyid[model.geom_rbound > FURNITURE_RADIUS]] = False
    return [
        "robot" if is_robot else "object" if moves else "scenery"
        for is_robot, moves in zip(robot, moving, strict=True)
    ]
