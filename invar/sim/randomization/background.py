"""What lies behind the scene: a picture in place of the sky and the walls, often the floor."""

import mujoco
import numpy as np
from PIL import Image, ImageChops, ImageFilter

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import Appearance, FactorParams, uniform
from invar.sim.scene import SKY, Scene

PICTURE_SIZE = 192
LEVELS = np.tile(np.arange(256), 3)


class Background(Factor):
    """Composites a blurred texture or photograph behind the scene."""

    NEEDS_MASK = True
    _last: tuple[object, Image.Image] | None = None

    def sample(self, rng: np.random.Generator, split: str, earlier: Appearance) -> FactorParams:
        return {
            "texture": self.bank.sample_picture(rng, split, "backgrounds"),
            "blur": uniform(rng, 0, 1.5),
            "brightness": round(rng.uniform(0.6, 1) * earlier.get("lights", {}).get("level", 1), 3),
            "covers_floor": bool(rng.random() < 0.5),
        }

    def apply_to_scene(self, shot: CameraShot, params: FactorParams) -> None:
        renderer = shot.renderer
        renderer.mjv_scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = False  # It will be covered.
        if not renderer.translucent:
            renderer.painted_over = self._covered(renderer.scene, params)
        else:
            # A translucent geom must be rendered over black, for the picture to be added behind it.
            covered = self._covered(renderer.scene, params)
            for id_, geom in renderer.model_geoms():
                if covered[renderer.scene.geom_part[id_]]:
                    renderer.textures.strip(geom)
                    geom.rgba[:3] = geom.specular = geom.reflectance = 0

    def apply_to_render(
        self, image: np.ndarray, mask: np.ndarray, shot: CameraShot, params: FactorParams
    ) -> np.ndarray:
        behind = self._covered(shot.renderer.scene, params).take(mask)
        if not behind.any():
            return image
        picture = self._picture(params, image.shape[1::-1])
        front = Image.fromarray(image)
        if shot.renderer.translucent:
            passed = Image.fromarray(shot.renderer.transmittance()).convert("RGB")
            picture = ImageChops.add(front, ImageChops.multiply(picture, passed))
        return np.asarray(Image.composite(picture, front, Image.fromarray(behind)))

    def _covered(self, scene: Scene, params: FactorParams) -> np.ndarray:
        """Whether the picture replaces each of the scene's parts."""
        covered = np.zeros(len(scene.parts), bool)
        covered[scene.distant_floors] = params["covers_floor"]
        covered[scene.walls] = True
        covered[self.bank.protected_parts(scene)] = False
        covered[SKY] = True
        return covered

    def _picture(self, params: FactorParams, size: tuple[int, ...]) -> Image.Image:
        """The last picture is kept, since an episode asks for it in every frame."""
        key = (dict(params), size)
        if self._last is None or self._last[0] != key:
            picture = Image.fromarray(self.bank.make_picture(params["texture"], PICTURE_SIZE))
            picture = picture.filter(ImageFilter.GaussianBlur(params["blur"]))
            picture = picture.point(np.rint(LEVELS * params["brightness"]).tolist())
            self._last = key, picture.resize((size[0], size[1]), Image.Resampling.BILINEAR)
        return self._last[1]
