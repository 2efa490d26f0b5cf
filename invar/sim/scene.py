"""A compiled model, what each of its parts is (robot, object or scenery), and its states."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

import mujoco
import numpy as np

from invar.errors import InvarError
from invar.sim import roles
from invar.sim.state import EDITABLE, Edits, SceneState, as_state
from invar.sim.versions import cast_ray, forward_kinematics
from invar.sim.visibility import DRAWN_GROUPS, Visibility, geom_alpha, names

SKY = 0
DEFORMABLE = 1  # Older corpora give every flex and skin this id.
OTHER = 2  # Clutter, which is not in the model.

OPAQUE = 0.9  # What lies behind a geom of a lower alpha shows through it.
_HASHED_TEXTURE_BYTES = 565_248  # Stored hashes end in this many zeros.
_MAX_PANES = 8  # A ray passes through at most this many translucent faces.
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
        self.distant_floors = self._find_distant_floors(data)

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

    def bounds(self, data: mujoco.MjData, *roles: str) -> tuple[np.ndarray, float]:
        """The centre and radius (m) of a sphere around the robot and the objects, or some roles."""
        geoms = self.geoms(*roles or ("robot", "object"))
        cloth = data.flexvert_xpos[: len(data.flexvert_xpos) * (roles != ("robot",))]
        points = np.concatenate([data.geom_xpos[geoms], cloth])
        radii = np.concatenate([self.model.geom_rbound[geoms], np.zeros(len(cloth))])
        center = (points.min(axis=0) + points.max(axis=0)) / 2
        return center, float((np.linalg.norm(points - center, axis=1) + radii).max())

    def center(self, data: mujoco.MjData) -> np.ndarray:
        """The middle of the scene. It follows a mobile robot's base, and nothing else."""
        model = self.model
        bases = (model.body_parentid == 0) & (np.array(self.body_roles) == "robot")
        travel = (data.xpos - model.body_pos)[bases]
        return model.stat.center + (travel.mean(axis=0) if bases.any() else 0)

    def first_hit(
        self, data: mujoco.MjData, start: np.ndarray, direction: np.ndarray
    ) -> tuple[float, int]:
        """The distance to the first opaque geom that is drawn along a unit ray, and its id.

        Both are -1 if there is none.
        """
        passed = 0.0
        for _ in range(_MAX_PANES):
            point = start + passed * direction
            distance, geom = cast_ray(self.model, data, point, direction, DRAWN_GROUPS)
            if geom < 0:
                break
            if geom_alpha(self.model, geom) >= OPAQUE:
                return passed + distance, geom
            passed += distance + 1e-5
        return -1.0, -1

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

    def _find_distant_floors(self, data: mujoco.MjData) -> np.ndarray:
        """Mask ids of the planes that no robot or object stands on, as the model is written."""
        model = self.model
        heights = data.geom_xpos[:, 2]
        bottoms = (heights - model.geom_rbound)[self.geoms("robot", "object")]
        lowest = np.append(bottoms, data.flexvert_xpos[:, 2]).min(initial=np.inf)
        planes = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        return self.geom_part[planes & (heights < lowest - 0.1)]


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
