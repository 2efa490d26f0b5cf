"""Occlusion culling: what a mask's pass has shown need not be found again.

Software OpenGL pays for every triangle in every pass, and a light with shadows adds two passes. A
mesh that has no pixel, and that shades none, is left out of them. The picture stays the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import mujoco
import numpy as np

from invar.sim import versions
from invar.sim.scene import Scene

TILES = 12  # The view is divided into this many along each side.
MARGIN = 0.02  # of the scene's scale, around a mesh. It covers decimation and shadow texels.
SOLID = 0.995  # MuJoCo blends a geom of a lower alpha with what is behind it.
_MESH = int(mujoco.mjtGeom.mjGEOM_MESH)
_PLANE = int(mujoco.mjtGeom.mjGEOM_PLANE)
_NO_SHAPE = int(mujoco.mjtGeom.mjGEOM_NONE)
_CORNERS = np.array(list(product((-1, 1), repeat=3)))


def describe_geometry(geoms: Sequence[mujoco.MjvGeom]) -> list[tuple[object, ...]]:
    """All that decides which pixels each geom covers. A mesh's size only scales its texture."""
    return [
        (
            geom.type,
            geom.dataid,
            geom.pos.tobytes(),
            geom.mat.tobytes(),
            geom.type == _MESH or geom.size.tobytes(),
        )
        for geom in geoms
    ]


@dataclass(frozen=True, eq=False)
class IdBuffer:
    """The nearest geom at each pixel, as OpenGL has it: bottom row first, and with no lens."""

    ids: np.ndarray  # (H, W) uint16: a geom's `segid` plus 1, or 0 for the sky
    nearness: np.ndarray  # (H, W) float32: the depth buffer, 1 at the near plane and 0 at the far
    geometry: list[tuple[object, ...]]  # of the geoms that were drawn
    camera: mujoco.MjvGLCamera

    def under(self, added: "IdBuffer") -> "IdBuffer":
        """The buffer that drawing `added`'s geoms after these would have given."""
        in_front = (added.nearness >= self.nearness) & (added.ids > 0)
        ids = np.where(in_front, added.ids, self.ids)
        nearness = np.maximum(added.nearness, self.nearness)
        return IdBuffer(ids, nearness, added.geometry, self.camera)

    def to_depth(self, nearness: np.ndarray) -> np.ndarray:
        """Convert values of the depth buffer to meters along the optical axis."""
        near = self.camera.frustum_near
        far = self.camera.frustum_far
        return near * far / (near + nearness * (far - near))

    @cached_property
    def seen(self) -> set[int]:
        """The `segid` of each geom that has a pixel."""
        ids = self.ids.ravel()
        starts_of_runs = ids[1:][ids[1:] != ids[:-1]]
        return {id_ - 1 for id_ in (int(ids[0]), *np.unique(starts_of_runs).tolist())}

    @cached_property
    def surfaces(self) -> np.ndarray:
        """(tiles, 8, 3): for each tile, the corners of a volume around all that it shows."""
        height, width = self.ids.shape
        rows, columns = (np.linspace(0, side, TILES + 1).astype(int) for side in (height, width))
        camera = self.camera
        near = camera.frustum_near
        # The sky receives no shadow, so it must not stretch a tile's volume.
        solid = np.where(self.ids > 0, self.nearness, np.float32(1))
        extremes = np.stack(
            [
                extreme.reduceat(extreme.reduceat(values, columns[:-1], axis=1), rows[:-1], axis=0)
                for extreme, values in ((np.maximum, self.nearness), (np.minimum, solid))
            ]
        )
        depths = self.to_depth(extremes)
        pixel = (camera.frustum_top - camera.frustum_bottom) / height
        ups = (camera.frustum_bottom + pixel * rows) / near
        rights = (camera.frustum_center + pixel * (columns - width / 2)) / near
        right = np.cross(camera.forward, camera.up)
        rays = camera.forward + ups[:, None, None] * camera.up + rights[:, None] * right
        edges = np.stack([rays[:-1, :-1], rays[:-1, 1:], rays[1:, :-1], rays[1:, 1:]], axis=2)
        corners = camera.pos + np.concatenate(depths[..., None, None] * edges, axis=2)
        return corners[extremes[0] > 0]


def unneeded_geoms(
    scene: Scene,
    mjv_scene: mujoco.MjvScene,
    geoms: Sequence[mujoco.MjvGeom],
    buffer: IdBuffer,
    painted_over: np.ndarray,
) -> list[mujoco.MjvGeom]:
    """The meshes and floors that neither show in the color image nor shade anything in it.

    `painted_over` tells, by part, whether a background will replace its pixels.
    """
    if scene.visibility.reflections or buffer.camera.orthographic or not _all_solid(geoms, buffer):
        return []
    meshes = [geom for geom in geoms if geom.type == _MESH and geom.segid not in buffer.seen]
    floors = [
        geom
        for geom in geoms
        if geom.type == _PLANE
        and geom.size[:2].all()  # An endless plane also sets the horizon's haze.
        and versions.GEOMS_CHOOSE_SHADOWS
        and not geom.castshadow
        and (geom.segid not in buffer.seen or painted_over[scene.geom_part[geom.objid]])
    ]
    if not meshes:
        return floors
    boxes = scene.model.geom_aabb[[geom.objid for geom in meshes]]
    local = boxes[:, None, :3] + _CORNERS * (boxes[:, None, 3:] + MARGIN * scene.scale)
    rotations = np.array([geom.mat for geom in meshes]).reshape(-1, 3, 3)
    corners = np.array([geom.pos for geom in meshes])[:, None] + local @ rotations.swapaxes(1, 2)
    shades = np.zeros(len(meshes), bool)
    for light in mjv_scene.lights[: mjv_scene.nlight]:
        if light.castshadow:
            shades |= _may_shade(light, corners, buffer.surfaces)
    return floors + [geom for geom, is_needed in zip(meshes, shades, strict=True) if not is_needed]


def _all_solid(geoms: Sequence[mujoco.MjvGeom], buffer: IdBuffer) -> bool:
    """Whether nothing can be seen through. MuJoCo makes a plane translucent from behind."""
    for geom in geoms:
        if geom.type != _NO_SHAPE and geom.rgba[3] < SOLID:
            return False
        if geom.type == _PLANE and (buffer.camera.pos - geom.pos) @ geom.mat.ravel()[2::3] < 0:
            return False
    return True


def _may_shade(light: mujoco.MjvLight, casters: np.ndarray, receivers: np.ndarray) -> np.ndarray:
    """For each caster, whether the light sees its box in front of any receiver's box."""
    low, high = _bounds_from_light(light, casters)
    receiver_low, receiver_high = _bounds_from_light(light, receivers)
    in_front = (low[:, None] <= receiver_high).all(axis=2)
    return (in_front & (high[:, None, :2] >= receiver_low[:, :2]).all(axis=2)).any(axis=1)


def _bounds_from_light(light: mujoco.MjvLight, corners: np.ndarray) -> np.ndarray:
    """(2, volumes, 3): each volume's least and greatest x, y and depth in the light's own view."""
    rotation = np.empty(9)
    quaternion = np.empty(4)
    mujoco.mju_quatZ2Vec(quaternion, light.dir.astype(float))
    mujoco.mju_quat2Mat(rotation, quaternion)
    points = (corners.swapaxes(0, 1) - light.pos) @ rotation.reshape(3, 3)
    if versions.is_directional(light):
        return np.stack([points.min(axis=0), points.max(axis=0)])
    depths = points[..., 2:]
    points[..., :2] /= np.maximum(depths, 1e-9)
    bounds = np.stack([points.min(axis=0), points.max(axis=0)])
    # A volume that reaches behind a spot light has no bounds in its view.
    bounds[:, bounds[0, :, 2] <= 0, :2] = np.array([-np.inf, np.inf])[:, None, None]
    return bounds
