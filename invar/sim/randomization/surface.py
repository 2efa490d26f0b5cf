"""Surfaces, and painting geoms with them."""

from collections.abc import Mapping

import mujoco
import numpy as np

from invar.sim.randomization.factor import CameraShot
from invar.sim.randomization.sampling import FactorParams, color, uniform
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.scene import TEXTURE_SLOTS, Scene

THINNEST = 1e-4  # m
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
    probabilities = [textured] * TEXTURE_SLOTS[slots].count + [0.0] * plain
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
    return [
        (geom, choices[id_]) for id_, geom in geoms if id_ in choices and part[id_] in shot.parts
    ]


def paint(
    shot: CameraShot,
    bank: TextureBank,
    slots: str,
    palette: list[FactorParams],
    assignments: list[SurfaceAssignment],
) -> None:
    renderer = shot.renderer
    size = TEXTURE_SLOTS[slots].size
    textures = {
        index: renderer.upload(f"{slots}{index}", bank.make_picture(texture, size))
        for index in {index for _, index in assignments}
        if (texture := palette[index]["texture"])
    }
    material = renderer.scene.model.material("invar/painted").id
    for geom, index in assignments:
        surface = palette[index]
        geom.texid = textures.get(index, -1)
        geom.matid = material if surface["texture"] else -1
        geom.rgba[:3] = 1 if surface["texture"] else surface["colour"]
        geom.texcoord = False  # A mesh's own coordinates cannot address a cube map.
        geom.texuniform = slots == "floor"
        geom.texrepeat[:] = 1
        if geom.type == mujoco.mjtGeom.mjGEOM_MESH:
            # A mesh's size only scales its cube map. Unscaled, a flat one would show rays.
            geom.texuniform = True
            geom.size[:] = 1 / np.maximum(geom.size, THINNEST)
        geom.specular = surface["specular"]
        geom.shininess = surface["shininess"]
        geom.emission = 0
