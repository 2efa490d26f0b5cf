"""The surfaces of everyday objects. Each keeps one dominant color, which is the object's own."""

import colorsys
import string
from collections.abc import Callable

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from invar.errors import InvarError
from invar.sim.objects.assembly import AssembledKind
from invar.sim.objects.household import Kind

Rng = np.random.Generator
Skin = Callable[[Rng, int, np.ndarray], np.ndarray]  # color -> (size, size, 3) in about [0, 1]
LABEL_SIZE = 256  # Labels are drawn at this size, and then resampled.

# name -> its share of objects, and the ranges of hue (degrees), saturation and value
COLOR_RANGES = {
    "white": (0.14, (20, 240), (0, 0.07), (0.85, 0.97)),
    "black": (0.12, (0, 360), (0, 0.15), (0.06, 0.17)),
    "gray": (0.11, (180, 260), (0, 0.08), (0.3, 0.75)),
    "brown": (0.09, (20, 40), (0.3, 0.65), (0.3, 0.8)),
    "red": (0.12, (-8, 8), (0.7, 0.95), (0.55, 0.92)),
    "orange": (0.06, (18, 34), (0.75, 0.95), (0.82, 0.98)),
    "yellow": (0.08, (44, 58), (0.6, 0.95), (0.8, 0.98)),
    "green": (0.09, (85, 165), (0.45, 0.9), (0.3, 0.78)),
    "blue": (0.12, (190, 232), (0.45, 0.92), (0.35, 0.9)),
    "purple": (0.035, (262, 295), (0.35, 0.75), (0.35, 0.78)),
    "pink": (0.035, (320, 350), (0.25, 0.65), (0.8, 0.97)),
}
# These families mostly have their natural colors, and are painted otherwise.
NATURAL_COLORS = {
    "wood": ("brown",),
    "metal": ("gray",),
    "peel": ("red", "orange", "yellow", "green", "brown"),
}
NATURAL_SHARE = 0.75


def object_color(rng: Rng, family: str | None = None) -> np.ndarray:
    """An RGB color in [0, 1], for a `family` of texture. Without one, over a third are neutral."""
    if family in NATURAL_COLORS and rng.random() < NATURAL_SHARE:
        name = rng.choice(NATURAL_COLORS[family])
    else:
        name = rng.choice(list(COLOR_RANGES), p=[share for share, *_ in COLOR_RANGES.values()])
    _, hue, saturation, value = COLOR_RANGES[name]
    hsv = rng.uniform(*hue) / 360 % 1, rng.uniform(*saturation), rng.uniform(*value)
    return np.array(colorsys.hsv_to_rgb(*hsv))


def object_texture(
    rng: Rng, size: int, color: ArrayLike | None = None, family: str | None = None
) -> np.ndarray:
    """A (size, size, 3) uint8 surface. Its `color` and its `family` are drawn unless given."""
    if size < 1:
        raise InvarError(f"A texture's size must be at least 1 pixel, not {size}.")
    if family is None:
        family = str(rng.choice(list(SKINS)))
    if family not in SKINS:
        raise InvarError(f"There is no texture family {family!r}. Use one of: {', '.join(SKINS)}.")
    own = object_color(rng, family) if color is None else np.asarray(color, float)
    wear = 1 + rng.uniform(0.02, 0.08) * _noise(rng, size, 5, 5)
    return (255 * SKINS[family](rng, size, own) * wear).clip(0, 255).round().astype(np.uint8)


def add_skin(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, rng: Rng, kind: Kind | None = None, size: int = 128
) -> None:
    """Replace a body's main color by a texture with a new one. `kind` picks what suits it."""
    finishes: dict[bytes, list[mujoco.MjsGeom]] = {}
    for geom in body.geoms:
        if geom.group < 3:
            finishes.setdefault(geom.rgba.tobytes(), []).append(geom)
    main = max(finishes.values(), key=len)
    family = None
    color = None
    if isinstance(kind, AssembledKind):
        main = next(iter(finishes.values()))  # An assembly adds its main color first.
        family = str(rng.choice(kind.skins))
        if kind.colors:
            color = (main[0].rgba[:3] * rng.uniform(0.88, 1.08, 3) ** 0.5).clip(0, 1)
    # Primitives have no texture coordinates, so a cube map wraps them.
    is_mapped = all(geom.meshname and len(spec.mesh(geom.meshname).usertexcoord) for geom in main)
    name = f"{body.name}/skin"
    texture = spec.add_texture(
        name=name,
        type=mujoco.mjtTexture.mjTEXTURE_2D if is_mapped else mujoco.mjtTexture.mjTEXTURE_CUBE,
        width=size,
        height=size,
        nchannel=3,
    )
    texture.data = object_texture(rng, size, color, family).tobytes()
    gloss = 0.05 if family == "fabric" else rng.uniform(0.1, 0.6)
    material = spec.add_material(name=name, specular=gloss, shininess=gloss)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    for geom in main:
        geom.material = name
        geom.rgba = (1, 1, 1, 1)


def _noise(rng: Rng, size: int, rows: int, columns: int) -> np.ndarray:
    """Smooth noise of about unit deviation, (size, size, 1)."""
    coarse = Image.fromarray(rng.standard_normal((rows, columns), np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))[..., None]


def _axes(rng: Rng, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The two coordinates in [0, 1), each (size, size, 1), in either order."""
    first, second = rng.permutation(np.mgrid[:size, :size])[..., None] / size
    return first, second


def _contrasting(rng: Rng, color: np.ndarray) -> np.ndarray:
    """A color that can be read on `color`."""
    other = object_color(rng)
    if np.abs(other - color).max() > 0.35:
        return other
    return np.full(3, 0.08 if color.mean() > 0.5 else 0.95)


def _ink(color: np.ndarray) -> tuple[int, ...]:
    return tuple(int(255 * channel) for channel in color)


def label(rng: Rng, size: int, color: np.ndarray) -> np.ndarray:
    """Print: a band, a logo, a made-up name, small text and a bar code."""
    image = Image.new("RGB", (LABEL_SIZE, LABEL_SIZE), _ink(color))
    draw = ImageDraw.Draw(image)
    accent = _contrasting(rng, color)
    logo, name, text = (rng.permutation([16, 92, 168]) + rng.integers(-6, 7, 3)).tolist()
    behind = color
    if rng.random() < 0.6:
        behind = accent
        slant = int(rng.integers(-10, 11))
        band = [(0, name + slant), (256, name - slant), (256, name + 52), (0, name + 52)]
        draw.polygon(band, _ink(accent))
    word = "".join(rng.choice(list(string.ascii_lowercase), rng.integers(4, 9)))
    draw.text(
        (128, name + 26),
        word.upper() if rng.random() < 0.5 else word.title(),
        _ink(_contrasting(rng, behind)),
        ImageFont.load_default(int(rng.integers(30, 46))),
        anchor="mm",
        stroke_width=int(rng.integers(2)),
    )
    center = (int(rng.integers(40, 216)), logo + 34)
    for radius in (int(rng.integers(24, 36)), int(rng.integers(10, 20))):
        sides = int(rng.choice([3, 4, 5, 6, 24, 24]))
        fill = _ink(_contrasting(rng, color))
        draw.regular_polygon((center, radius), sides, int(rng.integers(90)), fill)
    for y in range(text, text + int(rng.integers(25, 65)), 11):
        x = 20
        for width in rng.integers(6, 26, rng.integers(4, 7)).tolist():
            draw.rectangle((x, y, x + width, y + 3), _ink(accent))
            x += width + 5
    if rng.random() < 0.6:
        draw.rectangle((186, text, 242, text + 36), "white")
        for x in (190 + 2 * np.flatnonzero(rng.random(24) < 0.5)).tolist():
            draw.rectangle((x, text + 4, x + 1, text + 32), "black")
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)) / 255


def wood(rng: Rng, size: int, color: np.ndarray) -> np.ndarray:
    across, _ = _axes(rng, size)
    rings = (rng.uniform(5, 14) * across + 0.45 * _noise(rng, size, 4, 3)) % 1
    fibers = _noise(rng, size, 64, 4)
    if across[0, 0] != across[0, -1]:
        fibers = fibers.transpose(1, 0, 2)
    # Late wood is darker, and redder too.
    grain = rng.uniform(0.15, 0.35) * (rings**3 - 0.25) * np.array([0.8, 1, 1.2])
    return color * (1 - grain + 0.05 * fibers)


def metal(rng: Rng, size: int, color: np.ndarray) -> np.ndarray:
    """Brushed, with the broad streaks of what it reflects."""
    brushing = rng.uniform(0.02, 0.06) * _noise(rng, size, 128, 3)
    return color * (1 + rng.uniform(0.05, 0.16) * _noise(rng, size, 2, 7)) + 0.6 * brushing


def plastic(rng: Rng, size: int, color: np.ndarray) -> np.ndarray:
    """Matte, with scuffs and the seam of its mold."""
    across, _ = _axes(rng, size)
    seam = np.abs(across - rng.uniform(0.2, 0.8)) < 0.007
    scuffs = (_noise(rng, size, 48, 10) - 2).clip(0, 1)
    return color * (1 + 0.02 * _noise(rng, size, 64, 64) - 0.25 * seam) + 0.2 * scuffs


def speckled(rng: Rng, size: int, color: np.ndarray) -> np.ndarray:
    pixels = color * (1 + 0.05 * _noise(rng, size, 20, 20))
    for fleck in (0.45 * color, _contrasting(rng, color)):
        cells = int(rng.integers(20, 64))
        cover = (3 * (_noise(rng, size, cells, cells) - rng.uniform(1.1, 1.7))).clip(0, 1)
        pixels += cover * (fleck - pixels)
    return pixels


def fabric(rng: Rng, size: int, color: np.ndarray) -> np.ndarray:
    """A weave that is plain, striped, checked or dotted."""
    x, y = np.array(_axes(rng, size)) * rng.integers(4, 11) % 1
    width = rng.uniform(0.12, 0.26)
    dots = np.hypot(x - 0.5, y - 0.5) < width
    cover = (0 * x, x < width, 0.5 * (x < width) + 0.5 * (y < width), dots)[rng.integers(4)]
    threads = _noise(rng, size, 96, 12) + _noise(rng, size, 12, 96)
    return (color + cover * (_contrasting(rng, color) - color)) * (1 + 0.05 * threads)


def peel(rng: Rng, size: int, color: np.ndarray) -> np.ndarray:
    """Fruit skin: a blush, streaks from the stem, pores and a few blemishes."""
    blush = rng.uniform(0.03, 0.12) * _noise(rng, size, 3, 4) * np.array([0.4, -1, -0.6])
    streaks = rng.uniform(0, 0.07) * _noise(rng, size, 3, 36)
    pores = rng.uniform(0.01, 0.06) * _noise(rng, size, 72, 72)
    blemishes = (_noise(rng, size, 24, 24) - 2).clip(0, 0.5)
    return color * (1 + blush + streaks + pores - blemishes)


def two_tone(rng: Rng, size: int, color: np.ndarray) -> np.ndarray:
    """Plastic with a straight or wavy band of another color, and a pinstripe."""
    across, along = _axes(rng, size)
    wave = rng.choice([0, 0.05]) * np.sin(2 * np.pi * rng.integers(1, 4) * along)
    offset = (across + wave - rng.random()) % 1
    width = rng.uniform(0.1, 0.3)
    band = (offset < width) | (np.abs(offset - width - 0.05) < 0.012)
    return np.where(band, _contrasting(rng, color), plastic(rng, size, color))


SKINS: dict[str, Skin] = {
    skin.__name__: skin for skin in (label, wood, metal, plastic, speckled, fabric, peel, two_tone)
}
