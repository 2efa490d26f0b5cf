"""Reading pictures as people save them: turned by EXIF, gray, of 10 to 16 bits, or HEIC."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps

from invar._utils.files import atomic
from invar.errors import InvarError, first_line

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".heif")
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
MAX_PIXELS = 80_000_000
DAMAGE = (OSError, EOFError, SyntaxError, ValueError, Image.DecompressionBombError)


class StoredFormat(NamedTuple):
    """What the header of a picture or a video says of its frames."""

    size: tuple[int, int]
    is_depth: bool
    """Whether it has one channel of over 8 bits, as depth maps do."""


def read_image(path: Path, side: int, content: IO[bytes] | None = None) -> Image.Image:
    """Read a picture as upright RGB. A large JPEG may shrink, but no side falls below `side`."""
    with open_image(path, content) as file:
        file.draft("RGB", (side, side))
        is_deep = file.format == "PNG" and str(file.tile[0][3]).endswith(("RGB;16B", "RGBA;16B"))
        picture = to_rgb(ImageOps.exif_transpose(file))
    if not is_deep:
        return picture
    # Pillow keeps each value's high byte. Reading with the other byte order gives the low one.
    with open_image(path, content) as file:
        file.tile = [tile._replace(args=f"{file.mode};16L") for tile in file.tile]
        low = np.asarray(to_rgb(ImageOps.exif_transpose(file)))
    return _to_8_bits(np.asarray(picture, np.uint16) << 8 | low)


def stored_format(path: Path, content: IO[bytes] | None = None) -> StoredFormat:
    """Read a picture's header. A damaged picture is left for `read_image` to refuse."""
    with suppress(*DAMAGE), _open(path, content) as file:
        return StoredFormat(file.size, file.mode.startswith(("I", "F")))
    return StoredFormat((0, 0), False)


def is_depth_map(path: Path, content: IO[bytes] | None = None) -> bool:
    """Tell a depth map from a picture by its format. Its name is not read."""
    return stored_format(path, content).is_depth


def count_pages(path: Path) -> int:
    """The number of frames in a TIFF stack, and 1 for any other picture."""
    if path.suffix.lower() in (".tif", ".tiff"):
        with suppress(InvarError), open_image(path) as file:
            return getattr(file, "n_frames", 1)
    return 1


def _open(path: Path, content: IO[bytes] | None) -> Any:
    if path.suffix.lower() not in (".heic", ".heif"):
        return Image.open(content or path, formats=FORMATS)
    try:
        import pillow_heif
    except ImportError:
        raise InvarError(f"{path} needs a HEIC decoder. Run: pip install pillow-heif") from None
    pillow_heif.register_heif_opener()
    return Image.open(content or path, formats=(*FORMATS, "HEIF"))


@contextmanager
def open_image(path: Path, content: IO[bytes] | None = None) -> Iterator[ImageFile.ImageFile]:
    """Open a picture as it is stored. `content` holds one that is embedded in the file `path`."""
    try:
        with _open(path, content) as file:
            if file.width * file.height > MAX_PIXELS:
                raise ValueError(f"it has over {MAX_PIXELS // 10**6} million pixels")
            if file.mode == "F":
                raise ValueError("it holds floats, whose range cannot be guessed")
            yield file
    except DAMAGE as error:
        if getattr(error, "errno", None):
            raise  # The disk is at fault, and not the picture.
        raise InvarError(
            f"{path} cannot be used ({first_line(error)}). Replace or remove it."
        ) from None


def write_image(path: Path, picture: Image.Image) -> None:
    with atomic(path) as partial:
        picture.save(partial, "PNG")


def to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # Converting 16-bit gray would clip it to white.
        picture = _to_8_bits(np.asarray(picture))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _to_8_bits(values: np.ndarray) -> Image.Image:
    """Cameras save 10 and 12 bits in 16 unscaled, and only the brightest value shows which."""
    peak = values.max()
    bits = 10 if peak < 2**10 else 12 if peak < 2**12 else 16
    picture = Image.fromarray((values >> (bits - 8)).astype(np.uint8))
    picture.info["bits"] = bits
    return picture
