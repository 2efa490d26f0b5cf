"""The picture to check a fit by: real frames under the outlines of their renders."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

COLUMNS = 3
TILES = 6  # for each camera
TILE_WIDTH = 560  # px
BEFORE = (255, 60, 60)
AFTER = (0, 255, 0)


def draw_tile(frame: np.ndarray, before: np.ndarray, after: np.ndarray, label: str) -> Image.Image:
    """`before` and `after` are the foregrounds that the scene's and the fitted camera render."""
    size = (TILE_WIDTH, round(TILE_WIDTH * frame.shape[0] / frame.shape[1]))
    pixels = np.array(Image.fromarray(frame).resize(size, Image.Resampling.BICUBIC))
    for mask, colour in ((before, BEFORE), (after, AFTER)):
        filled = np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
        pixels[filled & ndimage.binary_dilation(~filled)] = colour
    tile = Image.fromarray(pixels)
    ImageDraw.Draw(tile).text(
        (6, 4), label, "white", font_size=16, stroke_width=2, stroke_fill="black"
    )
    return tile


def draw_sheet(cameras: Sequence[Sequence[Image.Image]]) -> Image.Image:
    """Each camera's tiles start a new row."""
    rows = [tiles[at : at + COLUMNS] for tiles in cameras for at in range(0, len(tiles), COLUMNS)]
    width = TILE_WIDTH * max(map(len, rows))
    sheet = Image.new("RGB", (width, sum(row[0].height for row in rows)))
    top = 0
    for row in rows:
        for column, tile in enumerate(row):
            sheet.paste(tile, (column * TILE_WIDTH, top))
        top += row[0].height
    return sheet
