"""Surfaces, and painting geoms with them."""

from collections.abc import Mapping
from functools import partial

import mujoco
import numpy as np

from invar.sim.randomization.factor import CameraShot
from invar.sim.randomization.sampling import FactorParams, color, uniform
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.context import SLOT_GROUPS, Slot
from invar.sim.scene import Scene

THINNEST = 1e-4  # m
_SITE = int(mujoco.mjtObj.mjOBJ_SITE)
_SOFT = (int(mujoco.mjtGeom.mjGEOM_FLEX), int(mujoco.mjtGeom.mjGEOM_SKIN))
_MESHES = (int(mujoco.mjtGeom.mjGEOM_MESH), int(mujoco.mjtGeom.mjGEOM_SDF))
SurfaceAssignment = tuple[mujoco.MjvGeom, int]  # A geom, and the index of its surface in a palette.


def sample_palette(
    rng: np.random.Generator,
    bank: TextureBank,
    split: str,
    slots: str,
    textured: float,
    plain: int = 0,
) -> list[FactorParams]:
    """Sample a surface for each texture slot, and `plain` more that have no texture.

    Each slot's surface has a texture with the probability `textured`.
    """
    probabilities = [textured] * SLOT_GROUPS[slots].count + [0.0] * plain
    return [
        {
            "texture": bank.sample_picture(rng, split, "textures") if rng.random() < p else None,
            "colour": color(rng),
            "specular": uniform(rng, 0, 0.6),
            "shininess": uniform(rng, 0.1, 0.9),
        }
        for p in probabilities
    ]


def group_by_finish(scene: Scene, geoms: np.ndarray) -> dict[int, int]:
    """Number the geoms so that those of one body and one finish are painted alike."""
    model = scene.model
    numbers: dict[tuple[int, int, bytes], int] = {}
    finishes = [
        (model.geom_bodyid[g], model.geom_matid[g], model.geom_rgba[g].tobytes()) for g in geoms
    ]
    return {
        int(geom): numbers.setdefault(finish, len(numbers))
        for geom, finish in zip(geoms, finishes, strict=True)
    }


def assign_visible(shot: CameraShot, choices: Mapping[int, int]) -> list[SurfaceAssignment]:
    """Pair each geom of `choices` with its surface. Hidden parts are left out, to save textures."""
    part = shot.renderer.scene.geom_part
    geoms = shot.renderer.model_geoms()
    if shot.renderer.translucent:  # The mask lacks a pane, and what lies behind a glass object.
        return [(geom, choices[id_]) for id_, geom in geoms if id_ in choices]
    return [
        (geom, choices[id_]) for id_, geom in geoms if id_ in choices and part[id_] in shot.parts
    ]


def assign_attachments(
    shot: CameraShot, bank: TextureBank, role: str, surfaces: int, seed: int
) -> list[SurfaceAssignment]:
    """Choose a surface for each flex, skin and tendon of a role. A site keeps its color."""
    scene = shot.renderer.scene
    if not scene.attachment_part:
        return []
    picks = np.random.default_rng([seed, 1]).integers(surfaces, size=len(scene.parts))
    protected = bank.protected_parts(scene)
    return [
        (geom, int(picks[part]))
        for part, geom in shot.renderer.attachments()
        if scene.parts[part].role == role and part not in protected and geom.objtype != _SITE
    ]


def paint(
    shot: CameraShot,
    bank: TextureBank,
    slots: str,
    palette: list[FactorParams],
    assignments: list[SurfaceAssignment],
) -> None:
    textures = shot.renderer.textures
    for geom, index in assignments:
        surface = palette[index]
        is_soft = geom.type in _SOFT
        is_mesh = geom.type in _MESHES
        # Ground and cloth have a natural 2-D mapping. A cube map wraps any other shape.
        is_flat = is_soft or slots == "floor"
        # A pattern would slide over cloth that has no coordinates to hold it.
        picture = surface["texture"] if geom.texcoord or not is_soft else None
        if picture:
            slot = Slot(slots, index, is_flat)
            textures.fill(slot, (bank, picture), partial(bank.make_picture, picture))
            textures.wrap(geom, slot, uniform=slots == "floor" or is_mesh)
        else:
            textures.strip(geom)
        geom.rgba[:3] = 1 if picture else surface["colour"]
        if not is_soft:
            geom.texcoord = False  # A mesh's own coordinates cannot address a cube map.
        if is_mesh:
            # A mesh's size only scales its cube map. Unscaled, a flat one would show rays.
            geom.size[:] = 1 / np.maximum(geom.size, THINNEST)
        geom.specular = surface["specular"]
        geom.shininess = surface["shininess"]
        geom.emission = 0
        geom.reflectance = 0
