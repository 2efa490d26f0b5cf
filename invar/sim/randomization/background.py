"""What lies behind the scene: a picture in place of the sky, and often of the floor below."""

import mujoco
import numpy as np
from PIL import Image, ImageFilter

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import Appearance, FactorParams, uniform
from invar.sim.scene import SKY

PICTURE_SIZE = 192


class Background(Factor):
    """Composites a blurred texture or photograph behind the scene."""

    def sample(self, rng: np.random.Generator, split: str, earlier: Appearance) -> FactorParams:
        return {
            "texture": self.bank.sample_picture(rng, split, "backgrounds"),
            "blur": uniform(rng, 0, 1.5),
            "brightness": round(rng.uniform(0.6, 1) * earlier.get("lights", {}).get("level", 1), 3),
            "covers_floor": bool(rng.random() < 0.5),
        }

    def apply_to_scene(self, shot: CameraShot, params: FactorParams) -> None:
        # The sky is about to be covered.
        shot.renderer.mjv_scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = False

    def apply_to_render(
        self, image: np.ndarray, mask: np.ndarray, shot: CameraShot, params: FactorParams
    ) -> np.ndarray:
        scene = shot.renderer.scene
        covered = np.zeros(len(scene.parts), bool)
        covered[scene.distant_floors] = params["covers_floor"]
        covered[self.bank.protected_parts(scene)] = False
        covered[SKY] = True
        behind = covered.take(mask)
        if not behind.any():
            return image
        picture = Image.fromarray(self.bank.make_picture(params["texture"], PICTURE_SIZE))
        picture = picture.filter(ImageFilter.GaussianBlur(params["blur"]))
        picture = picture.point(lambda value: value * params["brightness"])
        picture = picture.resize(image.shape[1::-1], Image.Resampling.BILINEAR)
        return np.asarray(Image.composite(picture, Image.fromarray(image), Image.fromarray(behind)))
