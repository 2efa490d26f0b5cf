"""Where textures come from, and which geoms they must leave alone."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

import numpy as np

from invar.sim.asset_folder import AssetFolder
from invar.sim.randomization import textures
from invar.sim.randomization.photos import crop_photo
from invar.sim.randomization.sampling import FactorParams, seed
from invar.sim.scene import Scene

Use = Literal["textures", "backgrounds"]


@dataclass(frozen=True)
class TextureBank:
    """Procedural textures, the user's photographs, and the patterns of protected geoms."""

    textures: AssetFolder | None = None
    backgrounds: AssetFolder | None = None
    photo_share: float = 0.5
    protect: tuple[str, ...] = ()  # patterns for the names of geoms and bodies

    def sample_picture(self, rng: np.random.Generator, split: str, use: Use) -> FactorParams:
        """Choose a photograph or a procedural texture."""
        photos = self._photos(use)
        if photos and rng.random() < self.photo_share:
            names = photos.splits[split]
            return {"photo": names[rng.integers(len(names))], "from": use, "seed": seed(rng)}
        return {"family": str(rng.choice(list(textures.FAMILIES[split]))), "seed": seed(rng)}

    def make_picture(self, params: FactorParams, size: int) -> np.ndarray:
        """The pixels, (size, size, 3) uint8, of what `sample_picture` chose."""
        if "photo" not in params:
            return textures.make_texture(params, size)
        photos = self._photos(params["from"])
        assert photos
        path = photos.folder / params["photo"]
        return crop_photo(path, params["seed"], size, tile=params["from"] == "textures")

    def paintable(self, scene: Scene, role: str) -> np.ndarray:
        """The geoms of a role that are not protected."""
        geoms = scene.geoms(role)
        protected = self._protected_geoms(scene)
        return np.setdiff1d(geoms, protected) if protected else geoms

    def protected_parts(self, scene: Scene) -> list[int]:
        """The mask ids of the protected geoms, flexes, skins and tendons."""
        attached = [part for pattern in self.protect for part in matching_parts(scene, pattern)]
        return scene.geom_part[self._protected_geoms(scene)].tolist() + attached

    def _photos(self, use: Use) -> AssetFolder | None:
        return self.textures if use == "textures" else self.backgrounds

    def _protected_geoms(self, scene: Scene) -> list[int]:
        bodies = [scene.model.body(name).id for name in scene.protected]
        own = np.flatnonzero(np.isin(scene.model.geom_bodyid, bodies)).tolist()
        return own + [geom for pattern in self.protect for geom in matching(scene, pattern)]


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


def matching_parts(scene: Scene, pattern: str) -> list[int]:
    """The mask ids of the flexes, skins, tendons and sites whose name fits `pattern`."""
    parts = scene.attachment_part.values()
    return [part for part in parts if fnmatchcase(scene.parts[part].name, pattern)]


def kind_of(body: str) -> str:
    """A body's name without its number, such as "can" for "can_2"."""
    return re.sub(r"_\d+$", "", body)
