"""The picture for checking a fit: real frames under the outlines of their renders."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

COLUMNS = 3
TILES = 6  # for each camera
TILE_WIDTH = 560  # px
BEFORE_COLOR = (255, 60, 60)
AFTER_COLOR = (0, 255, 0)


def draw_tile(frame: np.ndarray, before: np.ndarray, after: np.ndarray, label: str) -> Image.Image:
    """Outline the foregrounds that the scene's camera and the fitted one render, on a frame."""
    size = (TILE_WIDTH, round(TILE_WIDTH * frame.shape[0] / frame.shape[1]))
    pixels = np.array(Image.fromarray(frame).resize(size, Image.Resampling.BICUBIC))
    for mask, color in ((before, BEFORE_COLOR), (after, AFTER_COLOR)):
        filled = np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
        pixels[filled & ndimage.binary_dilation(~filled)] = color
    tile = Image.fromarray(pixels)
    ImageDraw.Draw(tile).text(
        (6, 4), label, "white", font_size=16, stroke_width=2, stroke_fill="black"
    )
    return tile


def draw_sheet(cameras: Sequence[Sequence[Image.Image]]) -> Image.Image:
    """Lay the tiles out in a grid, with a new row for each camera."""
    rows = [tiles[i : i + COLUMNS] for tiles in cameras for i in range(0, len(tiles), COLUMNS)]
    width = TILE_WIDTH * max(map(len, rows))
    sheet = Image.new("RGB", (width, sum(row[0].height for row in rows)))
    top = 0
    for row in rows:
        for column, tile in enumerate(row):
            sheet.paste(tile, (column * TILE_WIDTH, top))
        top += row[0].height
    return sheet
