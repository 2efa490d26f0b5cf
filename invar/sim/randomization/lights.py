"""Lighting: a key light that casts shadows, a fill light, and the light of the room."""

import colorsys
from dataclasses import dataclass

import mujoco
import numpy as np

from invar.sim import versions
from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import Appearance, FactorParams, uniform

Range = tuple[float, float]
CLEAR = 0.5  # A geom of a lower alpha casts no shadow. MuJoCo would give it a full one.
WARM = (0.05, 0.13)
COOL = (0.52, 0.65)
ANY_HUE = (0.0, 1.0)


@dataclass(frozen=True)
class LightingStyle:
    """The ranges from which one family of lighting is sampled."""

    level: Range  # overall brightness, where 1 is a well-lit room
    key_share: Range  # The key light's share of that. The rest is soft light.
    elevation: Range  # degrees
    hue: Range
    saturation: Range
    spot: bool = False


FAMILIES = {
    "train": {
        "daylight": LightingStyle((0.9, 1.4), (0.4, 0.7), (35, 80), COOL, (0, 0.2)),
        "office": LightingStyle((0.7, 1.2), (0.15, 0.45), (55, 89), WARM, (0, 0.25)),
        "lamp": LightingStyle((0.4, 0.9), (0.4, 0.75), (30, 75), WARM, (0.1, 0.5), spot=True),
        "tinted": LightingStyle((0.5, 1.2), (0.25, 0.7), (25, 80), ANY_HUE, (0.1, 0.45)),
    },
    "val": {
        "sunset": LightingStyle((0.6, 1.2), (0.5, 0.75), (12, 25), (0.02, 0.1), (0.45, 0.7)),
        "overcast": LightingStyle((0.4, 0.9), (0.0, 0.12), (40, 89), COOL, (0.1, 0.35)),
    },
    "test": {
        "neon": LightingStyle((0.6, 1.2), (0.4, 0.7), (25, 70), ANY_HUE, (0.5, 0.75)),
        "torch": LightingStyle((0.5, 1.0), (0.65, 0.8), (15, 30), COOL, (0, 0.2), spot=True),
    },
}


class Lights(Factor):
    """Replaces the scene's lights with a key light and a fill light."""

    def sample(self, rng: np.random.Generator, split: str, earlier: Appearance) -> FactorParams:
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

    def apply_to_scene(self, shot: CameraShot, params: FactorParams) -> None:
        mjv_scene = shot.renderer.mjv_scene
        scene = shot.renderer.scene
        center = scene.center(shot.data)
        distance = 1.5 * scene.scale
        hard = params["level"] * params["key_share"]
        soft = params["level"] - hard
        mjv_scene.nlight = 2
        if versions.GEOMS_CHOOSE_SHADOWS:
            for geom in shot.renderer.translucent:
                geom.castshadow = bool(geom.castshadow and geom.rgba[3] > CLEAR)
        strengths = [("key", 1.2 * hard, 0), ("fill", 0.6 * soft, 0.7 * soft)]
        for light, (name, diffuse, ambient) in zip(mjv_scene.lights, strengths, strict=False):
            lamp = params[name]
            is_key = name == "key"
            azimuth, elevation = np.radians([lamp["azimuth"], lamp["elevation"]])
            horizontal = np.cos(elevation) * np.array([np.cos(azimuth), np.sin(azimuth)])
            outwards = np.append(horizontal, np.sin(elevation))
            color = np.array(colorsys.hsv_to_rgb(lamp["hue"], lamp["saturation"], 1))
            versions.set_directional(light, not (is_key and params["spot"]))
            light.pos[:] = center + distance * outwards
            if is_key:
                _bring_indoors(shot, light, outwards)
            light.dir[:] = -outwards
            light.diffuse[:] = diffuse * color
            light.ambient[:] = ambient * color
            light.specular[:] = 0.6 * diffuse * color
            light.attenuation[:] = (1, 0, 0)
            light.cutoff = 60
            light.exponent = 8
            light.headlight = False
            light.castshadow = is_key


def _bring_indoors(shot: CameraShot, light: mujoco.MjvLight, outwards: np.ndarray) -> None:
    """Move a light in front of any ceiling or wall that would shade the whole workspace.

    MuJoCo casts no shadow from what is behind a light, even a directional one.
    """
    scene = shot.renderer.scene
    start = scene.workspace_center(shot.data) + 0.5 * scene.reach * outwards
    clear, geom = scene.first_hit(shot.data, start, outwards, scene.scenery)
    # A small geom shades only a part of it. A plane has no radius.
    if geom >= 0 and not 0 < scene.model.geom_rbound[geom] < scene.reach:
        light.pos[:] = start + min(0.7 * clear, (light.pos - start) @ outwards) * outwards
