"""Render the cluttered rooms that training pastes behind the foreground.

python benchmarks/rooms.py
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from scipy.spatial.transform import Rotation

from invar.sim.render.gl import find_backend

OUT = Path(__file__).parent.parent / "invar/pretrain/rooms.jpg"
SIDE = 224
ROOMS = 64
VIEWS = 6  # of each room
TEXTURES = 14  # in each room
TEXTURE_SIDE = 96
HALF_WIDTH = 2.0  # m


def color(rng: np.random.Generator) -> np.ndarray:
    """Sample a colour. Most things indoors are black, white, grey or wooden."""
    match rng.choice(["neutral", "wood", "vivid"], p=[0.58, 0.12, 0.3]):
        case "neutral":
            return (rng.beta(0.55, 0.55) + rng.normal(0, 0.02, 3)).clip(0.03, 1)
        case "wood":
            return np.array([0.8, 0.6, 0.4]) * rng.uniform(0.3, 1.1)
    return rng.beta(0.6, 0.8, 3)


def texture(rng: np.random.Generator) -> np.ndarray:
    """A label with print on it, a grid as of keys or tiles, or a grain."""
    picture = Image.new("RGB", (TEXTURE_SIDE, TEXTURE_SIDE), tuple((255 * color(rng)).astype(int)))
    pen = ImageDraw.Draw(picture)
    kind = rng.choice(["label", "grid", "grain"])
    for _ in range(rng.integers(3, 14) if kind == "label" else 0):
        ink = tuple((255 * color(rng)).astype(int))
        corner = rng.uniform(0, 0.8 * TEXTURE_SIDE, 2)
        box = [*corner, *(corner + rng.uniform(3, 40, 2))]
        (pen.ellipse if rng.random() < 0.3 else pen.rectangle)(box, ink)
        word = "".join(map(chr, rng.integers(48, 122, 8)))
        pen.text(tuple(corner[::-1]), word, ink, ImageFont.load_default(int(rng.integers(7, 22))))
    if kind == "grid":
        ink = tuple((255 * color(rng)).astype(int))
        for axis in range(rng.integers(1, 3)):
            for at in range(0, TEXTURE_SIDE, rng.integers(6, 48)):
                ends = [(at, 0), (at, TEXTURE_SIDE)] if axis else [(0, at), (TEXTURE_SIDE, at)]
                pen.line(ends, ink, 2)
    grain = Image.fromarray(rng.standard_normal(rng.integers(3, 64, 2), np.float32))
    roughness = 0.25 if kind == "grain" else 0.05
    shading = 1 + rng.uniform(0, roughness) * np.asarray(grain.resize(picture.size))
    return (np.asarray(picture) * shading[..., None]).clip(0, 255).astype(np.uint8)


class Room:
    """Walls, tables, shelves and stands, with small things all over them."""

    def __init__(self, rng: np.random.Generator) -> None:
        import mujoco

        self.rng = rng
        self.shapes = mujoco.mjtGeom
        self.spec = mujoco.MjSpec()
        self.spec.visual.quality.shadowsize = 1024
        self.spec.visual.quality.numslices = 12
        self.spec.visual.quality.numstacks = 6
        self.spec.visual.headlight.ambient = [rng.uniform(0.15, 0.4)] * 3
        self.spec.visual.headlight.diffuse = [rng.uniform(0.05, 0.3)] * 3
        self.spec.visual.global_.fovy = rng.uniform(40, 75)
        self.spec.stat.extent = HALF_WIDTH
        for index in range(TEXTURES):
            kind = mujoco.mjtTexture.mjTEXTURE_CUBE
            size = {"width": TEXTURE_SIDE, "height": TEXTURE_SIDE, "nchannel": 3}
            self.spec.add_texture(name=f"{index}", type=kind, **size).data = texture(rng).tobytes()
            self.spec.add_material(name=f"{index}").textures[1] = f"{index}"
        self.spec.add_material(name="glossy", specular=1, shininess=0.5)
        self.spec.add_material(name="matt", specular=0.05)
        for index in range(2):
            direction = [*rng.normal(0, 0.6, 2), -1]
            light = self.spec.worldbody.add_light(
                pos=[0, 0, 3], dir=direction, castshadow=not index
            )
            light.type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
            light.diffuse = rng.uniform(0.2, 0.55) * rng.uniform(0.9, 1.1, 3)
        self.surfaces: list[np.ndarray] = []
        self.add("BOX", [HALF_WIDTH, HALF_WIDTH, 0.01], [0, 0, 0])
        for angle in np.arange(4) * np.pi / 2:
            self.add_wall(Rotation.from_rotvec([0, 0, angle]))
        for _ in range(5):
            self.add_furniture()
        for _ in range(8):
            self.add_stand(np.append(rng.uniform(-1.7, 1.7, 2), 0), rng.uniform(0.2, 0.5))

    def add(
        self, shape: str, size: Any, center: Any, rotation: Any = None, finish: Any = None
    ) -> None:
        self.spec.worldbody.add_geom(
            type=getattr(self.shapes, f"mjGEOM_{shape}"),
            size=size,
            pos=center,
            quat=np.roll((rotation or Rotation.identity()).as_quat(), 1),
            **(finish or self.sample_finish()),
        )

    def sample_finish(self, textured: float = 0.3) -> dict[str, Any]:
        if self.rng.random() < textured:
            return {"material": f"{self.rng.integers(TEXTURES)}"}
        return {"material": self.rng.choice(["glossy", "matt"]), "rgba": [*color(self.rng), 1]}

    def add_wall(self, rotation: Rotation) -> None:
        rng = self.rng
        paint = {"material": "matt", "rgba": [*(0.6 + 0.4 * color(rng)), 1]}
        self.add(
            "BOX", [HALF_WIDTH, 0.01, 1.6], rotation.apply([0, HALF_WIDTH, 1.6]), rotation, paint
        )
        for _ in range(rng.integers(3, 10)):
            size = np.exp(rng.uniform(np.log(0.04), np.log(0.6), 3)) * [1, 0.2, 1]
            center = rotation.apply([rng.uniform(-1.8, 1.8), HALF_WIDTH, rng.uniform(0.3, 2)])
            self.add("BOX", size, center, rotation)
            self.add("BOX", size * [0.88, 1.1, 0.88], center, rotation, self.sample_finish(0.5))

    def add_furniture(self) -> None:
        rng = self.rng
        half = np.array([rng.uniform(0.35, 0.8), rng.uniform(0.2, 0.5), 0.015])
        place = np.append(rng.uniform(-1.4, 1.4, 2), 0)
        rotation = Rotation.from_rotvec([0, 0, rng.uniform(0, np.pi)])
        heights = rng.uniform(0.4, 0.8) + 0.4 * np.arange(rng.choice([1, 1, 3]))
        finish = self.sample_finish()
        for corner in ([-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]):
            center = place + rotation.apply(half * corner) + [0, 0, heights[-1] / 2]
            self.add("BOX", [0.02, 0.02, heights[-1] / 2], center, rotation, finish)
        for height in heights:
            center = place + np.array([0, 0, height])
            self.add("BOX", half, center, rotation, finish)
            self.surfaces.append(center)
            for _ in range(rng.integers(6, 20)):
                foot = center + rotation.apply(half * [*rng.uniform(-1, 1, 2), 1])
                (self.add_object if rng.random() < 0.85 else self.add_stand)(
                    foot, rng.uniform(0.025, 0.09)
                )

    def add_object(self, foot: np.ndarray, scale: float) -> None:
        """A few solids stuck together, mostly of one finish: a bottle, a tool or a toy."""
        rng = self.rng
        finish = self.sample_finish()
        yaw = Rotation.from_rotvec([0, 0, rng.uniform(0, np.pi)])
        center = foot + np.array([0, 0, 0.6 * scale])
        for part in range(rng.integers(1, 6)):
            size = scale * np.exp(rng.normal(-0.3 if part else 0, 0.5, 3)) * (0.7 if part else 1)
            rotation = (
                Rotation.from_quat(rng.normal(size=4)) if part and rng.random() < 0.4 else yaw
            )
            shape = rng.choice(["BOX", "CYLINDER", "ELLIPSOID", "CAPSULE"])
            size[0] *= 1 if shape in ("BOX", "ELLIPSOID") else 0.6
            self.add(shape, size, center, rotation, finish if rng.random() < 0.7 else None)
            center = center + scale * rng.normal([0, 0, 0.4], 0.5)

    def add_stand(self, foot: np.ndarray, scale: float) -> None:
        """A chain of rods with something at its end: a cable, a lamp, a tripod or a chair."""
        rng = self.rng
        finish = self.sample_finish(0)
        radius = scale * np.exp(rng.uniform(np.log(0.02), np.log(0.15)))
        rotation = Rotation.identity()
        for _ in range(rng.integers(2, 7)):
            step = rotation.apply([0, 0, scale])
            self.add("CAPSULE", [radius, scale / 2, 0], foot + step / 2, rotation, finish)
            foot = foot + step
            rotation = rotation * Rotation.from_rotvec(rng.normal(0, 0.6, 3))
        self.add_object(foot, 0.4 * scale)


def views(rng: np.random.Generator) -> list[np.ndarray]:
    import mujoco

    room = Room(rng)
    model = room.spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_camlight(model, data)
    pictures: list[np.ndarray] = []
    with mujoco.Renderer(model, SIDE, SIDE) as renderer:
        while len(pictures) < VIEWS:
            camera = mujoco.MjvCamera()
            camera.lookat = rng.choice(room.surfaces) + rng.normal([0, 0, 0.1], 0.1)
            camera.distance = rng.uniform(0.6, 2.2)
            camera.azimuth = rng.uniform(0, 360)
            camera.elevation = -55 * rng.random() ** 1.5
            ahead = Rotation.from_euler("z", camera.azimuth, degrees=True).apply([1, 0, 0])
            if np.abs(camera.lookat - camera.distance * ahead)[:2].max() > 0.95 * HALF_WIDTH:
                continue
            renderer.update_scene(data, camera)
            pixels = renderer.render()
            renderer.enable_depth_rendering()
            depth = np.log(renderer.render())
            renderer.disable_depth_rendering()
            if np.quantile(depth, 0.2) < np.log(0.35):
                continue  # Something stands right in front of the camera.
            # Darken what lies behind its surroundings, as ambient occlusion does.
            behind = (depth - ndimage.gaussian_filter(depth, 5)).clip(0, 0.1)
            pictures.append((pixels * (1 - 3.5 * behind[..., None])).astype(np.uint8))
    return pictures


def save(rooms: np.ndarray) -> None:
    """Save (ROOMS, VIEWS, SIDE, SIDE, 3) as one grid, whose cells fall on JPEG's blocks."""
    grid = rearrange(rooms, "(rows rooms) views h w c -> (rows h) (rooms views w) c", rooms=4)
    Image.fromarray(grid).save(OUT, quality=80, optimize=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    find_backend().activate()
    save(np.array([views(np.random.default_rng(room)) for room in range(ROOMS)]))


if __name__ == "__main__":
    main()
