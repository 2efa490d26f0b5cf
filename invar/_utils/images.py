"""Reading pictures as people save them: turned by EXIF, grey, 16-bit or with an alpha channel."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from invar._utils.files import atomic
from invar.errors import InvarError, first_line

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
MAX_PIXELS = 80_000_000


def read_image(path: Path, side: int, content: IO[bytes] | None = None) -> Image.Image:
    """Read a picture as upright RGB. A large JPEG may shrink, but no side falls below `side`."""
    with open_image(path, content) as file:
        file.draft("RGB", (side, side))
        return to_rgb(ImageOps.exif_transpose(file))


@contextmanager
def open_image(path: Path, content: IO[bytes] | None = None) -> Iterator[Image.Image]:
    """Open a picture as it is stored. `content` holds one that is embedded in the file `path`."""
    try:
        with Image.open(content or path, formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise ValueError(f"it has over {MAX_PIXELS // 10**6} million pixels")
            if file.mode == "F":
                raise ValueError("it holds floats, whose range cannot be guessed")
            yield file
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        if getattr(error, "errno", None):
            raise  # The disk is at fault, and not the picture.
        raise InvarError(
            f"{path} cannot be used ({first_line(error)}). Replace or remove it."
        ) from None


def write_image(path: Path, picture: Image.Image) -> None:
    with atomic(path) as partial:
        picture.save(partial, "PNG")


def to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # Converting 16-bit grey would clip it to white.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
