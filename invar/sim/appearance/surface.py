"""Surfaces, and painting geoms with them."""

from collections.abc import Mapping

import numpy as np

from invar.sim.appearance.factor import Drawn, uniform
from invar.sim.appearance.textures import draw_colour, draw_texture, make_texture
from invar.sim.renderer import Renderer
from invar.sim.scene import TEXTURE_SLOTS, Scene


def draw_palette(
    rng: np.random.Generator, split: str, slots: str, textured: float, plain: int = 0
) -> list[Drawn]:
    """A surface for each texture slot, patterned with chance `textured`, and `plain` more."""
    chances = [textured] * TEXTURE_SLOTS[slots][0] + [0.0] * plain
    return [
        {
            "texture": draw_texture(rng, split) if rng.random() < chance else None,
            "colour": draw_colour(rng),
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


def paint(renderer: Renderer, slots: str, palette: list[Drawn], choices: Mapping[int, int]) -> None:
    """Give each geom in `choices` its surface from `palette`."""
    textures = {
        index: renderer.upload(f"{slots}{index}", make_texture(texture, TEXTURE_SLOTS[slots][1]))
        for index in set(choices.values())
        if (texture := palette[index]["texture"])
    }
    material = renderer.scene.model.material("invar/painted").id
    for id_, geom in renderer.drawn_geoms():
        if id_ not in choices:
            continue
        surface = palette[choices[id_]]
        geom.texid = textures.get(choices[id_], -1)
        geom.matid = material if surface["texture"] else -1
        geom.rgba[:3] = 1 if surface["texture"] else surface["colour"]
        geom.texuniform, geom.texrepeat[:] = slots == "floor", 1
        geom.specular, geom.shininess, geom.emission = surface["specular"], surface["shininess"], 0
