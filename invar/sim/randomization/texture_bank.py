"""What factors draw from: the texture families, and whatever the user adds or protects."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from invar.sim.asset_folder import AssetFolder
from invar.sim.randomization import textures
from invar.sim.randomization.photos import crop_photo
from invar.sim.randomization.sampling import FactorParams, seed
from invar.sim.scene import Scene


@dataclass(frozen=True)
class TextureBank:
    textures: AssetFolder | None = None
    backgrounds: AssetFolder | None = None
    photo_share: float = 0.5
    protect: tuple[str, ...] = ()  # patterns for the names of geoms and bodies

    def draw_picture(self, rng: np.random.Generator, split: str, use: str) -> FactorParams:
        """`use` is "textures" or "backgrounds"."""
        library = getattr(self, use)
        if library and rng.random() < self.photo_share:
            names = library.splits[split]
            return {"photo": names[rng.integers(len(names))], "from": use, "seed": seed(rng)}
        return {"family": str(rng.choice(list(textures.FAMILIES[split]))), "seed": seed(rng)}

    def make_picture(self, drawn: FactorParams, size: int) -> np.ndarray:
        """(size, size, 3) uint8."""
        if "photo" not in drawn:
            return textures.make_texture(drawn, size)
        path = getattr(self, drawn["from"]).folder / drawn["photo"]
        return crop_photo(path, drawn["seed"], size, tile=drawn["from"] == "textures")

    def paintable(self, scene: Scene, role: str) -> np.ndarray:
        """The geoms of a role that are not protected."""
        return np.setdiff1d(scene.geoms(role), self.protected(scene))

    def protected(self, scene: Scene) -> list[int]:
        return [geom for pattern in self.protect for geom in matching(scene, pattern)]


def matching(scene: Scene, pattern: str) -> list[int]:
    """The geoms whose own name, or whose body's, fits `pattern`. "can" also fits "can_2"."""
    model = scene.model

    def fits(name: str) -> bool:
        return fnmatchcase(name, pattern) or fnmatchcase(kind_of(name), pattern)

    return [
        geom
        for geom, body in enumerate(model.geom_bodyid)
        if fits(model.geom(geom).name) or fits(model.body(body).name)
    ]


def kind_of(body: str) -> str:
    return re.sub(r"_\d+$", "", body)
