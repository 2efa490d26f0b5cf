"""A compiled model, what each of its parts is (robot, object or scenery), and its states."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import mujoco
import numpy as np

from invar.errors import InvarError
from invar.sim import roles
from invar.sim.state import EDITABLE, Edits, SceneState, as_state
from invar.sim.versions import forward_kinematics
from invar.sim.visibility import Visibility, cast_ray, collides, geom_alpha, names

SKY = 0
DEFORMABLE = 1  # Older corpora give every flex and skin this id.
OTHER = 2  # Clutter, which is not in the model.

OPAQUE = 0.9  # What lies behind a geom of a lower alpha shows through it.
_HASHED_TEXTURE_BYTES = 565_248  # Stored hashes end in this many zeros.
TABLETOP_EXTENT = 1.5  # m. A model of a greater extent is a room, unless its robot is as large.
WALL_RADIUS = 1.0  # m
# A mask names these one by one, after the bodies.
_ATTACHMENTS = {
    "flex": int(mujoco.mjtObj.mjOBJ_FLEX),
    "skin": int(mujoco.mjtObj.mjOBJ_SKIN),
    "tendon": int(mujoco.mjtObj.mjOBJ_TENDON),
    "site": int(mujoco.mjtObj.mjOBJ_SITE),
}


@dataclass(frozen=True)
class ScenePart:
    """What one mask id shows: a body, a geom of the world, a flex, a skin, a tendon or a site."""

    name: str
    role: str  # robot, object or scenery


class Scene:
    """A compiled model, divided into the parts that masks show, each with its role.

    The scene changes its model, so give it a copy of one that is being simulated. `fixtures` names
    bodies that cannot move but count as objects, and `robot` bodies that count as the robot.
    """

    def __init__(
        self,
        source: mujoco.MjSpec | mujoco.MjModel,
        fixtures: Collection[str] = (),
        visibility: Visibility = Visibility(),  # noqa: B008
        robot: Collection[str] = (),
    ) -> None:
        self.model = model = _compile(source) if isinstance(source, mujoco.MjSpec) else source
        self.name = model.names.split(b"\0")[0].decode(errors="replace")
        self.visibility = visibility
        self.free_cameras: dict[str, list[float]] = {}  # by name, each as a `Viewpoint.orbit`
        self.default_cameras: list[str] = []  # If it is empty, all are.
        self.protected: tuple[str, ...] = ()  # Domain randomization never repaints these bodies.
        data = mujoco.MjData(model)
        forward_kinematics(model, data)
        mujoco.mj_transmission(model, data)
        visibility.regroup(model, data)
        self.hash = _hash(model)
        self._unedited = {name: getattr(model, name).copy() for name in EDITABLE}
        self._edits: Edits = {}

        self.body_roles = roles.body_roles(model, data)
        for role, bodies in (("object", fixtures), ("robot", robot)):
            for name in bodies:
                self.body_roles[model.body(name).id] = role
        self.parts = [
            ScenePart("sky", "scenery"),
            ScenePart("deformable", "object"),
            ScenePart("other", "scenery"),
        ]
        self.geom_part = self._add_geom_parts()
        self.attachment_part = self._add_attachment_parts()  # by MuJoCo's object type and id
        self.is_foreground = np.array([part.role != "scenery" for part in self.parts])
        self.scenery = ~self.is_foreground[self.geom_part]  # by geom
        self.notes = list(self._describe_furniture())  # what a user should know of its reading

        self._rest_center, self.reach = self.workspace(data)
        self._rest_center = self._rest_center - self._travel(data)
        # Distances are given in this unit (m). It is the model's extent, less any room around it.
        self.scale = min(model.stat.extent, max(TABLETOP_EXTENT, 2 * self.reach))
        self.distant_floors = self._find_distant_floors(data)
        self.walls = self._find_walls(data)

    def ids(self, *roles: str) -> list[int]:
        """The mask ids of the parts that have any of these roles."""
        return [id_ for id_, part in enumerate(self.parts) if part.role in roles]

    def geoms(self, *roles: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.geom_part, self.ids(*roles)))

    def state(
        self,
        qpos: np.ndarray,
        mocap_pos: np.ndarray | None = None,
        mocap_quat: np.ndarray | None = None,
        **fields: np.ndarray | None,
    ) -> SceneState:
        """A state from whole arrays. Of the model's `fields`, it keeps the rows that differ."""
        edits = {}
        for name, values in fields.items():
            if values is None:
                continue
            unedited = self._unedited[name]
            _check_shape(name, values, unedited)
            rows = np.unique(np.nonzero(values != unedited)[0]).tolist()
            if rows:
                edits[name] = {row: values[row].copy() for row in rows}
        mocap = (
            None if values is None or not self.model.nmocap else np.array(values, float)
            for values in (mocap_pos, mocap_quat)
        )
        return SceneState(np.array(qpos, float), next(mocap), next(mocap), edits)

    def capture(self, model: mujoco.MjModel, data: mujoco.MjData) -> SceneState:
        """The state of a running simulation of this scene."""
        fields = {name: getattr(model, name) for name in EDITABLE}
        return self.state(data.qpos, data.mocap_pos, data.mocap_quat, **fields)

    def pose(
        self, state: SceneState | np.ndarray, data: mujoco.MjData | None = None
    ) -> mujoco.MjData:
        """Put the scene in a state, or at a qpos, ready to render. No physics is run.

        The state's edits stay in the model until the next call.
        """
        model = self.model
        state = as_state(state)
        self._edit(state.edits)
        if data is None:
            data = mujoco.MjData(model)
            if model.nkey:
                mujoco.mj_resetDataKeyframe(model, data, 0)
        for name in ("qpos", "mocap_pos", "mocap_quat"):
            if (values := getattr(state, name)) is not None:
                _check_shape(name, values, getattr(data, name))
                getattr(data, name)[:] = values
        forward_kinematics(model, data)
        return data

    def bounds(self, data: mujoco.MjData) -> tuple[np.ndarray, float]:
        """The center and radius (m) of a sphere around the robot and the objects."""
        return _enclose(*self._spheres(data))

    def workspace(self, data: mujoco.MjData) -> tuple[np.ndarray, float]:
        """As `bounds`, without the objects that are far out of the robot's reach."""
        points, radii = self._spheres(data)
        if not len(points):
            return self.model.stat.center.copy(), self.model.stat.extent / 2
        if len(robot := self.geoms("robot")):
            center, radius = _enclose(data.geom_xpos[robot], self.model.geom_rbound[robot])
            near = np.linalg.norm(points - center, axis=1) < max(3 * radius, TABLETOP_EXTENT)
            return _enclose(points[near], radii[near])
        return _enclose(points, radii)

    def workspace_center(self, data: mujoco.MjData) -> np.ndarray:
        """The middle of the workspace at rest. It follows a mobile robot's base, and no more."""
        return self._rest_center + self._travel(data)

    def center(self, data: mujoco.MjData) -> np.ndarray:
        """The middle of a tabletop scene, or of the workspace in a room."""
        if self.scale < self.model.stat.extent:
            return self.workspace_center(data)
        return self.model.stat.center + self._travel(data)

    def first_hit(
        self,
        data: mujoco.MjData,
        start: np.ndarray,
        direction: np.ndarray,
        among: np.ndarray | bool = True,
    ) -> tuple[float, int]:
        """The distance along a unit ray to the first opaque geom that is drawn, and its id.

        Both are -1 if there is none. `among` is a mask of the geoms to try.
        """
        model = self.model
        solid = (model.geom_group < 3) & (geom_alpha(model) >= OPAQUE)
        return cast_ray(model, data, start, direction, solid & among)

    def _spheres(self, data: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
        """The bounding spheres of the foreground's geoms, and the vertices of the flexes.

        Simulators put objects that they do not use under the floor, so those are left out.
        """
        model = self.model
        heights = data.geom_xpos[:, 2]
        floors = heights[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE]
        objects = self.geoms("object")
        tops = (heights + model.geom_rbound)[objects]
        above = objects[tops >= floors.min()] if len(floors) else objects
        geoms = np.concatenate([self.geoms("robot"), above])
        points = np.concatenate([data.geom_xpos[geoms], data.flexvert_xpos])
        return points, np.append(self.model.geom_rbound[geoms], np.zeros(self.model.nflexvert))

    def _travel(self, data: mujoco.MjData) -> np.ndarray:
        """How far the robots' bases are from where the model has them, on average."""
        model = self.model
        bases = (model.body_parentid == 0) & (np.array(self.body_roles) == "robot")
        travel = (data.xpos - self._unedited["body_pos"])[bases]
        return travel.mean(axis=0) if bases.any() else np.zeros(3)

    def _edit(self, edits: Edits) -> None:
        for name, rows in self._edits.items():
            getattr(self.model, name)[list(rows)] = self._unedited[name][list(rows)]
        self._edits = {}
        for name, rows in edits.items():
            if not all(0 <= row < len(self._unedited[name]) for row in rows):
                raise InvarError(f"A state sets a row of {name} that this scene does not have.")
        self._edits = edits
        for name, rows in edits.items():
            for row, values in rows.items():
                getattr(self.model, name)[row] = values

    def _add_geom_parts(self) -> np.ndarray:
        model = self.model
        geom_part = np.zeros(model.ngeom, int)
        part_of: dict[tuple[int, int], int] = {}
        for geom, body in enumerate(model.geom_bodyid):
            owner = (body, geom if body == 0 else -1)
            if owner not in part_of:
                part_of[owner] = len(self.parts)
                name = model.body(body).name if body else model.geom(geom).name
                self.parts.append(ScenePart(name or f"geom {geom}", self.body_roles[body]))
            geom_part[geom] = part_of[owner]
        return geom_part

    def _add_attachment_parts(self) -> dict[tuple[int, int], int]:
        """Give a part to each flex, skin, tendon and site, with the role of what carries it."""
        model = self.model
        attachment_part = {}
        for kind, objtype in _ATTACHMENTS.items():
            drawn = getattr(model, f"{kind}_group") < 3
            for index, name in enumerate(names(model, kind)):
                carriers = {self.body_roles[body] for body in roles.bodies_of(model, kind, index)}
                if not (drawn[index] and carriers):
                    continue
                role = min(carriers, key=("object", "robot", "scenery").index)
                if kind == "site" and role == "scenery":
                    role = "object"  # It marks a goal.
                attachment_part[objtype, index] = len(self.parts)
                self.parts.append(ScenePart(name or f"{kind} {index}", role))
        return attachment_part

    def _describe_furniture(self) -> Iterator[str]:
        model = self.model
        for body in np.unique(roles.furniture(model)):
            if model.body_treeid[body] >= 0 and self.body_roles[body] == "scenery":
                yield (
                    f"The body '{model.body(body).name or body}' can move, but counts as scenery "
                    f"since it is over {roles.FURNITURE_RADIUS:g} m in radius. --protect keeps it."
                )

    def _find_distant_floors(self, data: mujoco.MjData) -> np.ndarray:
        """Mask ids of the planes that no robot or object stands on, as the model is written."""
        model = self.model
        heights = data.geom_xpos[:, 2]
        points, radii = self._spheres(data)
        lowest = (points[:, 2] - radii).min(initial=np.inf)
        planes = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        return self.geom_part[planes & (heights < lowest - 0.1)]

    def _find_walls(self, data: mujoco.MjData) -> np.ndarray:
        """Mask ids of the large scenery that stands around or above, and that no robot touches."""
        model = self.model
        center = self.workspace_center(data)
        rotations = data.geom_xmat.reshape(-1, 3, 3)
        local = np.einsum("gji,gj->gi", rotations, center - data.geom_xpos) - model.geom_aabb[:, :3]
        distances = np.linalg.norm(np.maximum(abs(local) - model.geom_aabb[:, 3:], 0), axis=1)
        is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        heights = np.einsum("gj,gj->g", abs(rotations[:, 2]), model.geom_aabb[:, 3:])
        is_large = np.where(
            is_plane,
            rotations[:, 2, 2] < 0.5,
            (model.geom_rbound > WALL_RADIUS) & (data.geom_xpos[:, 2] + heights > center[2]),
        )
        # A mobile robot may walk up to any wall, as in a maze.
        first_joints = model.dof_jntid[model.dof_parentid < 0]
        is_mobile = any(
            self.body_roles[model.jnt_bodyid[joint]] == "robot"
            and model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_HINGE
            for joint in first_joints
        )
        out_of_reach = np.where(collides(model), np.inf if is_mobile else 2, 1) * self.reach
        drawn = self.scenery & (model.geom_group < 3)
        near = self.geom_part[drawn & (distances < out_of_reach)]
        return np.setdiff1d(self.geom_part[drawn & is_large], near)


def _enclose(points: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, float]:
    """The center and radius of a sphere around smaller ones."""
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    return center, float((np.linalg.norm(points - center, axis=1) + radii).max())


def _compile(spec: mujoco.MjSpec) -> mujoco.MjModel:
    spec.compiler.discardvisual = False  # It saves time where nothing is rendered.
    spec.add_material(name="invar/painted")  # The hashes in stored corpora and twins count it.
    return spec.compile()


def _check_shape(name: str, values: np.ndarray, expected: np.ndarray) -> None:
    if np.shape(values) != expected.shape:
        raise InvarError(
            f"A state's {name} has the shape {np.shape(values)}, but the scene's has "
            f"{expected.shape}. Use the scene that the states were recorded in."
        )


def _hash(model: mujoco.MjModel) -> str:
    """Hash the shape, kinematics and appearance. A saved model would also hold its files' paths."""
    digest = hashlib.sha256()
    prefixes: tuple[str, ...] = ("body_", "jnt_", "geom_", "cam_", "light_", "mat_", "key_")
    if (model.site_group < 3).any():
        prefixes += ("site_",)
    fields = [name for name in dir(model) if name.startswith(prefixes)]
    for name in (*fields, "qpos0", "mesh_vert", "mesh_face", "tex_data"):
        digest.update(np.ascontiguousarray(getattr(model, name)).tobytes())
    digest.update(bytes(_HASHED_TEXTURE_BYTES))
    return digest.hexdigest()[:16]
