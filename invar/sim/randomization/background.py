"""What lies behind the scene: a picture in place of the sky, and often of the floor below."""

import mujoco
import numpy as np
from PIL import Image, ImageFilter

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import FactorParams, uniform
from invar.sim.scene import SKY

PICTURE_SIZE = 192


class Background(Factor):
    def draw(
        self, rng: np.random.Generator, split: str, earlier: dict[str, FactorParams]
    ) -> FactorParams:
        return {
            "texture": self.supplies.draw_picture(rng, split, "backgrounds"),
            "blur": uniform(rng, 0, 1.5),
            "brightness": round(rng.uniform(0.6, 1) * earlier.get("lights", {}).get("level", 1), 3),
            "covers_floor": bool(rng.random() < 0.5),
        }

    def stage(self, shot: CameraShot, drawn: FactorParams) -> None:
        shot.renderer.view.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = (
            False  # it is about to be covered
        )

    def composite(
        self, image: np.ndarray, mask: np.ndarray, shot: CameraShot, drawn: FactorParams
    ) -> np.ndarray:
        scene = shot.renderer.scene
        covered = np.zeros(len(scene.parts), bool)
        covered[scene.distant_floors] = drawn["covers_floor"]
        covered[scene.geom_part[self.supplies.protected(scene)]] = False
        covered[SKY] = True
        behind = covered.take(mask)
        if not behind.any():
            return image
        picture = Image.fromarray(self.supplies.make_picture(drawn["texture"], PICTURE_SIZE))
        picture = picture.filter(ImageFilter.GaussianBlur(drawn["blur"]))
        picture = picture.point(lambda value: value * drawn["brightness"])
        picture = picture.resize(image.shape[1::-1], Image.Resampling.BILINEAR)
        return np.asarray(Image.composite(picture, Image.fromarray(image), Image.fromarray(behind)))
