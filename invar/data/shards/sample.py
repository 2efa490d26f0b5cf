"""One sample: the files that share a key, and the images in them."""

import io
import json
import zlib
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from PIL import Image

from invar._utils.images import to_rgb
from invar.errors import InvarError

IMAGE_TYPES = ("jpg", "jpeg", "png")
FOREGROUND_ROLES = ("robot", "object")


class CorruptDataError(InvarError):
    """Stored data that will never read well, unlike a disk or a network that may recover."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason}. Run `invar inspect` on its corpus."


@dataclass(frozen=True)
class RenderedPair:
    """A rendered state, before it is encoded."""

    clean: np.ndarray  # (H, W, 3) uint8
    randomized: list[np.ndarray]  # (H, W, 3) uint8, one for each draw
    mask: np.ndarray  # (H, W) uint16
    record: dict[str, Any]

    def encode(self, key: str, quality: int) -> "Sample":
        views = {"clean": self.clean} | {f"rand{i}": view for i, view in enumerate(self.randomized)}
        files = {
            f"{name}.jpg": _save(view, "JPEG", quality=quality) for name, view in views.items()
        }
        files["seg.png"] = _save(self.mask, "PNG")
        files["json"] = json.dumps(self.record, separators=(",", ":")).encode()
        return Sample(key, files)


@dataclass(frozen=True)
class Sample:
    key: str
    files: dict[str, bytes]  # by what follows the key, such as "clean.jpg"

    @property
    def draws(self) -> int:
        """How many randomized views there are."""
        return len(self._draws)

    @cached_property
    def _draws(self) -> list[str]:
        views = {name.partition(".")[0] for name in self.files if name.startswith("rand")}
        return sorted(views, key=lambda view: (len(view), view))

    @property
    def checksum(self) -> int:
        return reduce(lambda crc, content: zlib.crc32(content, crc), self.files.values(), 0)

    @cached_property
    def record(self) -> dict[str, Any]:
        try:
            record = json.loads(self.files.get("json", b"{}"))
        except (ValueError, RecursionError):
            raise self._damaged("json") from None
        return record if isinstance(record, dict) else {}

    @property
    def episode(self) -> str:
        return str(self.record.get("episode", self.key))

    @property
    def is_real(self) -> bool:
        """Whether its randomized view is a real frame, and its clean view that frame's render."""
        return "twin" in self.record

    @property
    def has_mask(self) -> bool:
        return "seg.png" in self.files and "mask_ids" in self.record

    def clean(self) -> Image.Image:
        return to_rgb(self._image("clean"))

    def randomized(self, draw: int = 0) -> Image.Image:
        return to_rgb(self._image(self._draws[draw] if draw < self.draws else f"rand{draw}"))

    def mask(self) -> np.ndarray:
        return np.asarray(self._image("seg"))

    def pixels_of(self, *roles: str) -> np.ndarray:
        """(H, W) bool: where the mask shows a part with one of these roles."""
        parts = self.record.get("mask_ids", {})
        return np.isin(self.mask(), [int(id_) for id_ in parts if parts[id_]["role"] in roles])

    def foreground(self, roles: tuple[str, ...] = FOREGROUND_ROLES) -> Image.Image:
        """White where the mask shows a part with one of these roles."""
        return Image.fromarray(self.pixels_of(*roles) * np.uint8(255))

    def _image(self, view: str) -> Image.Image:
        name = next(
            (f"{view}.{kind}" for kind in IMAGE_TYPES if f"{view}.{kind}" in self.files), ""
        )
        if not name:
            raise CorruptDataError(f"{self.key} has no '{view}' image")
        try:
            image = Image.open(io.BytesIO(self.files[name]), formats=("JPEG", "PNG"))
            image.load()
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
            raise self._damaged(name) from None
        return image

    def _damaged(self, name: str) -> CorruptDataError:
        return CorruptDataError(f"{self.key}.{name} is damaged")


def centre_square(image: Image.Image, size: int) -> np.ndarray:
    """The largest square in the middle of `image`, resized to `size` pixels."""
    return square(image, size, 0.5)


def square(image: Image.Image, size: int, along: float) -> np.ndarray:
    """The largest square at a share `along` of the long side, resized to `size` pixels."""
    side = min(image.size)
    left, top = (along * (length - side) for length in image.size)
    box = (left, top, left + side, top + side)
    return np.array(image.resize((size, size), Image.Resampling.BILINEAR, box))


def _save(pixels: np.ndarray, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()
