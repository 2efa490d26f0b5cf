"""Features drawn over frames. Frames are (H, W, 3) uint8."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

GUTTER, HEADING = 6, 26
PAPER, INK = "white", "#1c222b"
ATTENTION_PEAK = 0.99  # a few patches take most of the attention, and would hide the rest


def attention(frame: np.ndarray, weights: Tensor) -> Image.Image:
    level = (weights / weights.quantile(ATTENTION_PEAK)).clamp(max=1).numpy()
    smooth = Image.fromarray(level).resize(frame.shape[1::-1], Image.Resampling.BILINEAR)
    heat = matplotlib.colormaps["inferno"](np.asarray(smooth), bytes=True)[..., :3]
    grey = Image.fromarray(frame).convert("L").convert("RGB")
    return Image.blend(grey, Image.fromarray(heat), 0.65)


def patch_colours(frame: np.ndarray, colours: Tensor) -> Image.Image:
    small = Image.fromarray((255 * colours).byte().numpy())
    return small.resize(frame.shape[1::-1], Image.Resampling.NEAREST)


def matches(above: np.ndarray, below: np.ndarray, ends: Tensor) -> Image.Image:
    """`ends` is (N, 2, 2): a point in each frame, as shares of its width and height."""
    picture = sheet([[Image.fromarray(above)], [Image.fromarray(below)]])
    pen, size = ImageDraw.Draw(picture), np.array(above.shape[1::-1])
    for start, end in ends.numpy() * size + np.array([[0, 0], [0, size[1] + GUTTER]]):
        colour = tuple(matplotlib.colormaps["turbo"](start[0] / size[0], bytes=True))
        pen.line([*start, *end], colour, 2)
        for point in (start, end):
            pen.ellipse([*(point - 4), *(point + 4)], colour, PAPER)
    return picture


def sheet(rows: Sequence[Sequence[Image.Image]], headings: Sequence[str] = ()) -> Image.Image:
    """Pictures of one size in a grid."""
    across, down = (side + GUTTER for side in rows[0][0].size)
    top = HEADING if headings else 0
    size = across * len(rows[0]) - GUTTER, top + down * len(rows) - GUTTER
    picture = Image.new("RGB", size, PAPER)
    for column, heading in enumerate(headings):
        place = column * across + 2, 4
        ImageDraw.Draw(picture).text(place, heading, INK, ImageFont.load_default(15))
    for row, pictures in enumerate(rows):
        for column, one in enumerate(pictures):
            picture.paste(one, (column * across, top + row * down))
    return picture
