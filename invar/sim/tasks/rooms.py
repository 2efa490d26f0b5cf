"""Clean scenes as users write them: any table, floor, walls, sky and lighting, or none."""

import colorsys

import mujoco
import numpy as np

from invar.sim.randomization.sampling import color
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.tasks.tabletop import TABLE_HEIGHT

Geom = mujoco.mjtGeom
Builtin = mujoco.mjtBuiltin
Texture = mujoco.mjtTexture
HIDDEN = 3  # a geom group that is not drawn
TEXTURE_SIZE = 256
# What the robot and the objects stand on. "ground" is a floor at the table top's height.
SUPPORTS = {"rectangle": 0.5, "round": 0.12, "ground": 0.3, "none": 0.08}
SKIES = {"black": 0.25, "gray": 0.2, "blue": 0.35, "any": 0.2}
FINISHES = {"gray": 0.4, "wood": 0.15, "any": 0.2, "picture": 0.2, "checker": 0.05}
FLOOR_FINISHES = {"gray": 0.5, "any": 0.12, "picture": 0.15, "checker": 0.23}
FLOOR_SHARE = 0.8  # The share of the tables that have a floor under them.
WALL_SHARE = 0.3  # The share of the floors that have walls.


class Room:
    """Adds one random room to a spec. Pictures come from the bank's families for `split`."""

    def __init__(
        self, spec: mujoco.MjSpec, rng: np.random.Generator, bank: TextureBank, split: str
    ) -> None:
        self.spec = spec
        self.rng = rng
        self.bank = bank
        self.split = split

    def furnish(self, top: np.ndarray, stands_beside: bool) -> None:
        """Add everything. `top` (2, 2) is the table's least and greatest x, then y.

        A robot that `stands_beside` the table leaves room only for a rectangular one.
        """
        support = "rectangle" if stands_beside else self._pick(SUPPORTS)
        self._add_sky()
        self._add_lights()
        self._add_table(top, support)
        has_floor = support == "ground" or (support != "none" and self.rng.random() < FLOOR_SHARE)
        height = 0 if support == "ground" else -TABLE_HEIGHT
        half_side = self.rng.uniform(2, 5)
        floor = self.spec.worldbody.add_geom(
            name="floor", type=Geom.mjGEOM_PLANE, size=(half_side, half_side, 1), pos=(0, 0, height)
        )
        if support == "ground":
            floor.contype = floor.conaffinity = 0  # Tasks expect objects to touch the table.
        if not has_floor:
            floor.group = HIDDEN  # It still catches what falls.
            return
        self._finish([floor], FLOOR_FINISHES)
        if self.rng.random() < WALL_SHARE:
            self._add_walls(height, nearest=abs(top).max() + 0.6)

    def _pick(self, shares: dict[str, float]) -> str:
        return str(self.rng.choice(list(shares), p=list(shares.values())))

    def _add_sky(self) -> None:
        rng = self.rng
        kind = self._pick(SKIES)
        if kind == "black":
            return
        if kind == "gray":
            zenith = nadir = np.full(3, rng.uniform(0.15, 1))
        else:
            blue = colorsys.hsv_to_rgb(0.58, rng.uniform(0.1, 0.6), rng.uniform(0.6, 0.95))
            zenith = np.array(blue if kind == "blue" else color(rng))
            nadir = zenith * rng.uniform(0, 0.8)
        self.spec.add_texture(
            name="sky",
            type=Texture.mjTEXTURE_SKYBOX,
            builtin=Builtin.mjBUILTIN_GRADIENT,
            rgb1=zenith,
            rgb2=nadir,
            width=32,
            height=192,
        )

    def _add_lights(self) -> None:
        """MuJoCo's headlight, mostly with one lamp above, as nearly every MJCF scene has."""
        rng = self.rng
        headlight = self.spec.visual.headlight
        has_lamp = rng.random() < 0.85
        headlight.ambient = (rng.uniform(0.1, 0.4),) * 3
        headlight.diffuse = (rng.uniform(0.3, 0.55) if has_lamp else rng.uniform(0.4, 0.8),) * 3
        headlight.specular = (rng.choice([0, 0, 0.2, 0.5]),) * 3
        if not has_lamp:
            return
        position = np.append(rng.uniform(-1, 1, 2) * rng.choice([0, 0.6, 1.2]), rng.uniform(1.8, 3))
        kinds = mujoco.mjtLightType
        self.spec.worldbody.add_light(
            type=kinds.mjLIGHT_DIRECTIONAL if rng.random() < 0.75 else kinds.mjLIGHT_SPOT,
            pos=position,
            dir=-position,
            diffuse=(rng.uniform(0.3, 0.65),) * 3,
            specular=(rng.uniform(0, 0.3),) * 3,
            castshadow=bool(rng.random() < 0.5),
        )

    def _add_table(self, top: np.ndarray, support: str) -> None:
        rng = self.rng
        half = np.ptp(top, axis=1) / 2
        table = self.spec.worldbody.add_body(name="table", pos=(*top.mean(axis=1), 0))
        depth = rng.uniform(0.01, 0.035)  # half the slab's thickness
        slab = table.add_geom(type=Geom.mjGEOM_BOX, size=(*half, depth), pos=(0, 0, -depth))
        if support != "rectangle":
            slab.group = HIDDEN
        if support in ("ground", "none"):
            return
        drawn_only = {"contype": 0, "conaffinity": 0}
        if support == "round":
            size = (np.linalg.norm(half), depth, 0)
            slab = table.add_geom(type=Geom.mjGEOM_CYLINDER, size=size, pos=slab.pos, **drawn_only)
        self._finish([slab], FINISHES)
        corners = (half - 0.05) * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
        side = rng.uniform(0.012, 0.035)
        stands = [(corner, (side, side)) for corner in corners]
        if rng.random() < 0.25:
            stands = [(np.zeros(2), half * rng.uniform(0.7, 1))]  # A cabinet replaces the legs.
        tall = TABLE_HEIGHT / 2 - depth
        legs = [
            table.add_geom(
                type=Geom.mjGEOM_BOX,
                size=(*sides, tall),
                pos=(*place, tall - TABLE_HEIGHT),
                **drawn_only,
            )
            for place, sides in stands
        ]
        self._finish(legs, {"gray": 0.7, "wood": 0.3})

    def _add_walls(self, floor: float, nearest: float) -> None:
        """Up to three walls, so that a distant camera can always see in."""
        rng = self.rng
        walls = []
        for side in rng.permutation(4)[: rng.integers(1, 4)]:
            outwards = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)][side])
            wall = self.spec.worldbody.add_geom(
                name=f"wall_{side}",
                type=Geom.mjGEOM_BOX,
                size=(*np.where(outwards, 0.02, 3), 1.4),
                pos=(*outwards * (nearest + rng.uniform(0, 1.2)), floor + 1.4),
                contype=0,
                conaffinity=0,
            )
            walls.append(wall)
        self._finish(walls, {"gray": 0.55, "any": 0.3, "picture": 0.15})

    def _finish(self, geoms: list[mujoco.MjsGeom], shares: dict[str, float]) -> None:
        """Give these geoms one new material."""
        rng = self.rng
        name = f"room/{len(self.spec.materials)}"
        material = self.spec.add_material(
            name=name, specular=rng.uniform(0, 0.3), shininess=rng.uniform(0.1, 0.7)
        )
        for geom in geoms:
            geom.material = name
        kind = self._pick(shares)
        if kind == "gray":
            material.rgba[:3] = rng.uniform(0.12, 0.8)
        elif kind == "wood":
            hsv = rng.uniform((0.06, 0.2, 0.35), (0.11, 0.6, 0.85))
            material.rgba[:3] = colorsys.hsv_to_rgb(*hsv)
        elif kind == "any":
            material.rgba[:3] = color(rng)
        else:
            # A 2-D texture suits only a plane. It would streak the sides of anything else.
            is_flat = geoms[0].type == Geom.mjGEOM_PLANE
            material.texuniform = is_flat
            material.texrepeat = (rng.uniform(2, 8) if kind == "checker" else 2,) * 2
            pixels = self._checker(2 if is_flat else 8) if kind == "checker" else self._picture()
            _set_texture(self.spec, material, pixels, is_flat)

    def _picture(self) -> np.ndarray:
        # It has its own stream, so that a bank's photographs change nothing else in the room.
        params = self.bank.sample_picture(self.rng.spawn(1)[0], self.split, "textures")
        return self.bank.make_picture(params, TEXTURE_SIZE)

    def _checker(self, squares: int) -> np.ndarray:
        """Mostly the blue or gray checker of MuJoCo's own example scenes."""
        rng = self.rng
        light = np.array([(0.2, 0.3, 0.4), (rng.uniform(0.3, 0.8),) * 3][rng.integers(2)])
        shades = np.array([light, light * rng.uniform(0.55, 0.85)])
        cells = np.arange(TEXTURE_SIZE) * squares // TEXTURE_SIZE
        return (255 * shades).astype(np.uint8)[(cells[:, None] + cells) % 2]


def _set_texture(
    spec: mujoco.MjSpec, material: mujoco.MjsMaterial, pixels: np.ndarray, is_flat: bool
) -> None:
    """Give a material a square picture, as a 2-D texture or on each face of a cube map."""
    texture = spec.add_texture(
        name=material.name,
        type=Texture.mjTEXTURE_2D if is_flat else Texture.mjTEXTURE_CUBE,
        width=len(pixels),
        height=len(pixels),
        nchannel=3,
    )
    texture.data = pixels.tobytes()
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = texture.name
