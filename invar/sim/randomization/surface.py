"""Surfaces, and painting geoms with them."""

from collections.abc import Mapping

import mujoco
import numpy as np

from invar.sim.randomization.factor import CameraShot
from invar.sim.randomization.sampling import FactorParams, colour, uniform
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.scene import TEXTURE_SLOTS, Scene

THINNEST = 1e-4  # m
Job = tuple[mujoco.MjvGeom, int]  # something to draw, and its surface in a palette


def draw_palette(
    rng: np.random.Generator,
    supplies: TextureBank,
    split: str,
    slots: str,
    textured: float,
    plain: int = 0,
) -> list[FactorParams]:
    """A surface for each texture slot, patterned with chance `textured`, and `plain` more."""
    chances = [textured] * TEXTURE_SLOTS[slots][0] + [0.0] * plain
    return [
        {
            "texture": supplies.draw_picture(rng, split, "textures")
            if rng.random() < chance
            else None,
            "colour": colour(rng),
            "specular": uniform(rng, 0, 0.6),
            "shininess": uniform(rng, 0.1, 0.9),
        }
        for chance in chances
    ]


def swatches(scene: Scene, geoms: np.ndarray) -> dict[int, int]:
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


def in_sight(shot: CameraShot, choices: Mapping[int, int]) -> list[Job]:
    """Those geoms of `choices` whose part shows, so that no texture is made in vain."""
    part = shot.renderer.scene.geom_part
    drawn = shot.renderer.drawn_geoms()
    return [
        (geom, choices[id_]) for id_, geom in drawn if id_ in choices and part[id_] in shot.parts
    ]


def paint(
    shot: CameraShot,
    supplies: TextureBank,
    slots: str,
    palette: list[FactorParams],
    jobs: list[Job],
) -> None:
    renderer, size = shot.renderer, TEXTURE_SLOTS[slots][1]
    textures = {
        index: renderer.upload(f"{slots}{index}", supplies.make_picture(texture, size))
        for index in {index for _, index in jobs}
        if (texture := palette[index]["texture"])
    }
    material = renderer.scene.model.material("invar/painted").id
    for geom, index in jobs:
        surface = palette[index]
        geom.texid = textures.get(index, -1)
        geom.matid = material if surface["texture"] else -1
        geom.rgba[:3] = 1 if surface["texture"] else surface["colour"]
        geom.texcoord = False  # a mesh's own coordinates cannot address a cube map
        geom.texuniform, geom.texrepeat[:] = slots == "floor", 1
        if geom.type == mujoco.mjtGeom.mjGEOM_MESH:
            # A mesh's size only scales its cube map. Unscaled, a flat one would show rays.
            geom.texuniform, geom.size[:] = True, 1 / np.maximum(geom.size, THINNEST)
        geom.specular, geom.shininess, geom.emission = surface["specular"], surface["shininess"], 0
