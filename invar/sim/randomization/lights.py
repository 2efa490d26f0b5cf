"""Lighting: a key light that casts shadows, a fill light, and the light of the room."""

import colorsys
from dataclasses import dataclass

import mujoco
import numpy as np

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import FactorParams, uniform

Range = tuple[float, float]
WARM, COOL, ANY_HUE = (0.05, 0.13), (0.52, 0.65), (0.0, 1.0)


@dataclass(frozen=True)
class Style:
    level: Range  # overall brightness, where 1 is a well-lit room
    key_share: Range  # how much of it is the key light; the rest is soft
    elevation: Range  # degrees
    hue: Range
    saturation: Range
    spot: bool = False


FAMILIES = {
    "train": {
        "daylight": Style((0.9, 1.4), (0.4, 0.7), (35, 80), COOL, (0, 0.2)),
        "office": Style((0.7, 1.2), (0.15, 0.45), (55, 89), WARM, (0, 0.25)),
        "lamp": Style((0.4, 0.9), (0.4, 0.75), (30, 75), WARM, (0.1, 0.5), spot=True),
        "tinted": Style((0.5, 1.2), (0.25, 0.7), (25, 80), ANY_HUE, (0.1, 0.45)),
    },
    "val": {
        "sunset": Style((0.6, 1.2), (0.5, 0.75), (12, 25), (0.02, 0.1), (0.45, 0.7)),
        "overcast": Style((0.4, 0.9), (0.0, 0.12), (40, 89), COOL, (0.1, 0.35)),
    },
    "test": {
        "neon": Style((0.6, 1.2), (0.4, 0.7), (25, 70), ANY_HUE, (0.5, 0.75)),
        "torch": Style((0.5, 1.0), (0.65, 0.8), (15, 30), COOL, (0, 0.2), spot=True),
    },
}


class Lights(Factor):
    def draw(
        self, rng: np.random.Generator, split: str, earlier: dict[str, FactorParams]
    ) -> FactorParams:
        family = str(rng.choice(list(FAMILIES[split])))
        style = FAMILIES[split][family]
        key, fill = (
            {
                "azimuth": uniform(rng, 0, 360),
                "elevation": uniform(rng, *elevation),
                "hue": uniform(rng, *style.hue),
                "saturation": uniform(rng, *style.saturation),
            }
            for elevation in (style.elevation, (10, 70))
        )
        return {
            "family": family,
            "level": uniform(rng, *style.level),
            "key_share": uniform(rng, *style.key_share),
            "spot": style.spot,
            "key": key,
            "fill": fill,
        }

    def stage(self, shot: CameraShot, drawn: FactorParams) -> None:
        view, scene = shot.renderer.view, shot.renderer.scene
        centre, distance = scene.centre(shot.data), 1.5 * scene.model.stat.extent
        hard = drawn["level"] * drawn["key_share"]
        soft = drawn["level"] - hard
        view.nlight = 2
        for index, (name, diffuse, ambient) in enumerate(
            [("key", 1.2 * hard, 0), ("fill", 0.6 * soft, 0.7 * soft)]
        ):
            light, lamp, is_key = view.lights[index], drawn[name], name == "key"
            azimuth, elevation = np.radians([lamp["azimuth"], lamp["elevation"]])
            outwards = [
                *np.cos(elevation) * np.array([np.cos(azimuth), np.sin(azimuth)]),
                np.sin(elevation),
            ]
            colour = np.array(colorsys.hsv_to_rgb(lamp["hue"], lamp["saturation"], 1))
            kinds = mujoco.mjtLightType
            light.type = (
                kinds.mjLIGHT_SPOT if is_key and drawn["spot"] else kinds.mjLIGHT_DIRECTIONAL
            )
            light.pos[:] = centre + distance * np.array(outwards)
            light.dir[:] = np.negative(outwards)
            light.diffuse[:], light.ambient[:] = diffuse * colour, ambient * colour
            light.specular[:] = 0.6 * diffuse * colour
            light.attenuation[:], light.cutoff, light.exponent = (1, 0, 0), 60, 8
            light.headlight, light.castshadow = False, is_key
