"""What lies behind the scene: a picture in place of the sky, and often of the floor below."""

import mujoco
import numpy as np
from PIL import Image, ImageFilter

from invar.sim.appearance.factor import Drawn, Factor, Shot, uniform
from invar.sim.appearance.textures import draw_texture, make_texture
from invar.sim.scene import SKY, Scene

PICTURE_SIZE = 192


class Background(Factor):
    def draw(
        self, rng: np.random.Generator, scene: Scene, split: str, earlier: dict[str, Drawn]
    ) -> Drawn:
        return {
            "texture": draw_texture(rng, split),
            "blur": uniform(rng, 0, 1.5),
            "brightness": round(rng.uniform(0.6, 1) * earlier.get("lights", {}).get("level", 1), 3),
            "covers_floor": bool(rng.random() < 0.5),
        }

    def composite(self, image: np.ndarray, shot: Shot, drawn: Drawn) -> np.ndarray:
        behind = shot.mask == SKY
        if drawn["covers_floor"]:
            behind |= np.isin(shot.mask, _distant_floors(shot))
        if not behind.any():
            return image
        picture = Image.fromarray(make_texture(drawn["texture"], PICTURE_SIZE))
        picture = picture.filter(ImageFilter.GaussianBlur(drawn["blur"]))
        picture = picture.point(lambda value: value * drawn["brightness"])
        picture = picture.resize(image.shape[1::-1], Image.Resampling.BILINEAR)
        return np.asarray(Image.composite(picture, Image.fromarray(image), Image.fromarray(behind)))


def _distant_floors(shot: Shot) -> np.ndarray:
    """Mask ids of the planes that nothing of interest stands on, so that no shadow is lost."""
    scene, positions = shot.renderer.scene, shot.data.geom_xpos
    foreground = scene.geoms("robot", "object")
    lowest = (positions[foreground, 2] - scene.model.geom_rbound[foreground]).min()
    planes = scene.model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    return scene.geom_part[planes & (positions[:, 2] < lowest - 0.1)]
