"""A user's own meshes, as objects for the table."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import mujoco
import numpy as np

from invar.errors import InvarError, first_line
from invar.sim.asset_folder import AssetFolder
from invar.sim.objects.shapes import Primitive

SUFFIXES = (".obj", ".stl")
MAX_MESH_BYTES = 50_000_000
LENGTH_CM = 10  # Files do not state their units, so each is scaled to about this length.
THINNEST = 0.005  # as a share of its length


@dataclass(frozen=True)
class MeshKind:
    """A mesh file as a kind of object, as in `household`. It collides as its convex hull."""

    folder: Path
    name: str

    @property
    def __name__(self) -> str:
        return self.name.rpartition(".")[0]

    def __call__(self, shape: Primitive) -> None:
        vertices, faces = read_mesh(self.folder / self.name)
        name = f"{shape.body.name}/mesh"
        # Every instance and axis has the same scale, so that the decimation is cached once.
        shape.spec.add_mesh(
            name=name, uservert=0.01 * shape.size * vertices.ravel(), userface=faces.ravel()
        )
        shape.body.add_geom(
            type=mujoco.mjtGeom.mjGEOM_MESH,
            meshname=name,
            rgba=shape.colors[0],
            density=400,
            condim=4,
        )


def mesh_kinds(assets: AssetFolder, split: str) -> list[MeshKind]:
    return [MeshKind(assets.folder, name) for name in assets.splits[split]]


@lru_cache(maxsize=64)
def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Vertices (cm), centered and standing on z = 0 with the file's own axes, and faces."""
    if path.stat().st_size > MAX_MESH_BYTES:
        raise InvarError(f"{path} is over {MAX_MESH_BYTES // 10**6} MB. Simplify or remove it.")
    try:
        model = _compile(file=f"mesh{path.suffix.lower()}", content=path.read_bytes())
        # MuJoCo turns a mesh onto its axes of inertia. Turn it back, to stand as it was made.
        rotation = np.empty(9)
        mujoco.mju_quat2Mat(rotation, model.mesh_quat[0])
        vertices = model.mesh_vert @ rotation.reshape(3, 3).T
        low = vertices.min(axis=0)
        high = vertices.max(axis=0)
        if np.min(high - low) < THINNEST * np.max(high - low):
            raise ValueError("it is too thin to simulate")
    except (ValueError, mujoco.FatalError) as error:
        raise InvarError(
            f"MuJoCo cannot use {path} ({first_line(error)}). Save it as OBJ or binary STL, with "
            "some volume, or remove it."
        ) from None
    vertices -= [*(low + high)[:2] / 2, low[2]]
    return vertices * LENGTH_CM / (high - low).max(), model.mesh_face.copy()


def _compile(file: str, content: bytes) -> mujoco.MjModel:
    spec = mujoco.MjSpec()
    spec.assets = {file: content}
    spec.add_mesh(name="mesh", file=file)
    spec.worldbody.add_body().add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh")
    return spec.compile()
