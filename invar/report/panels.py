"""Pictures of features, drawn over frames. Frames are (H, W, 3) uint8."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

GUTTER = 6  # px
HEADING_HEIGHT = 26  # px
FONT_SIZE = 15  # px. A heading that is wider than its column gets less.
ATTENTION_QUANTILE = 0.99  # A few patches take most of the attention, and would hide the rest.
TRUE_COLOR = "#3cff5a"
PREDICTED_COLOR = "#ff2fd0"
MARK_RADIUS = 6  # px


def attention(frame: np.ndarray, weights: Tensor) -> Image.Image:
    """Blend (h, w) attention weights over the frame, as a heat map."""
    level = (weights / weights.quantile(ATTENTION_QUANTILE)).clamp(max=1).numpy()
    smooth = Image.fromarray(level).resize(frame.shape[1::-1], Image.Resampling.BILINEAR)
    heat = matplotlib.colormaps["inferno"](np.asarray(smooth), bytes=True)[..., :3]
    gray = Image.fromarray(frame).convert("L").convert("RGB")
    return Image.blend(gray, Image.fromarray(heat), 0.65)


def patch_colors(frame: np.ndarray, colors: Tensor) -> Image.Image:
    """Enlarge (h, w, 3) colors in [0, 1] to the frame's size."""
    small = Image.fromarray((255 * colors).byte().numpy())
    return small.resize(frame.shape[1::-1], Image.Resampling.NEAREST)


def keypoints(frame: np.ndarray, true: Tensor, predicted: Tensor) -> Image.Image:
    """Mark true and predicted keypoints, which are (K, 2) as shares of the frame."""
    picture = Image.fromarray(frame)
    pen = ImageDraw.Draw(picture)
    size = np.array(picture.size)
    for ring, dot in zip(true.numpy() * size, predicted.numpy() * size, strict=True):
        pen.line([*ring, *dot], PREDICTED_COLOR, 1)
        pen.ellipse([*(ring - MARK_RADIUS), *(ring + MARK_RADIUS)], outline=TRUE_COLOR, width=2)
        pen.ellipse([*(dot - MARK_RADIUS / 2), *(dot + MARK_RADIUS / 2)], PREDICTED_COLOR)
    return picture


def matches(above: np.ndarray, below: np.ndarray, points: Tensor) -> Image.Image:
    """Join (N, 2, 2) matched points of two frames, given as shares of the width and height."""
    picture = sheet([[Image.fromarray(above)], [Image.fromarray(below)]])
    pen = ImageDraw.Draw(picture)
    size = np.array(above.shape[1::-1])
    for start, end in points.numpy() * size + np.array([[0, 0], [0, size[1] + GUTTER]]):
        color = tuple(matplotlib.colormaps["turbo"](start[0] / size[0], bytes=True))
        pen.line([*start, *end], color, 2)
        for point in (start, end):
            pen.ellipse([*(point - 4), *(point + 4)], color, "white")
    return picture


def sheet(rows: Sequence[Sequence[Image.Image]], headings: Sequence[str] = ()) -> Image.Image:
    """Lay out pictures of one size in a grid."""
    width, height = (side + GUTTER for side in rows[0][0].size)
    top = HEADING_HEIGHT if headings else 0
    size = width * len(rows[0]) - GUTTER, top + height * len(rows) - GUTTER
    picture = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(picture)
    for column, heading in enumerate(headings):
        length = ImageFont.load_default(FONT_SIZE).getlength(heading)
        font = ImageFont.load_default(FONT_SIZE * min(1, (width - GUTTER) / length))
        pen.text((column * width + 2, 4), heading, "#1c222b", font)
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            picture.paste(tile, (column * width, top + row * height))
    return picture
