"""One sample: the files that share a key, and the images in them."""

import io
import json
import zlib
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NotRequired, TypedDict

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


class PartRecord(TypedDict):
    """What one id of a mask shows."""

    name: str
    role: str
    joints_to_tool: NotRequired[
        int
    ]  # On a robot: 0 for the hand, -1 for a finger, 1 for the wrist.
    protected: NotRequired[bool]  # Training keeps protected scenery, as it does the foreground.
    ignored: NotRequired[bool]  # A real pair has no label for it.


class ShotRecord(TypedDict):
    """The state and the camera that a pair shows."""

    step: int
    scene_hash: str
    camera: dict[str, Any]  # The fields of a `Viewpoint` and of its `CameraParams`.
    state: dict[str, Any]  # A `SceneState`.
    action: list[float] | None
    mask_ids: dict[int, PartRecord]


class PairRecord(ShotRecord):
    """A sample's JSON record. A real pair has `twin`, and lacks the other optional keys."""

    robot: str
    task: str
    split: str
    episode: str
    episode_seed: NotRequired[int]
    success: NotRequired[bool | None]
    appearance: NotRequired[list[dict[str, Any]]]  # An `Appearance` for each view.
    size: NotRequired[list[int]]  # The height and width, in a corpus of several sizes.
    twin: NotRequired[str]


@dataclass(frozen=True)
class RenderedPair:
    """The views and the mask of one state, before they are encoded."""

    clean: np.ndarray  # (H, W, 3) uint8
    randomized: list[np.ndarray]  # (H, W, 3) uint8, one for each randomized view
    mask: np.ndarray  # (H, W) uint16
    record: PairRecord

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
    """One stored pair: the files of a shard that share a key. Images are decoded on request."""

    key: str
    files: dict[str, bytes]  # by what follows the key, such as "clean.jpg"

    @property
    def num_views(self) -> int:
        """How many randomized views it should have. It is at least 1, so a missing one shows."""
        return max(len(self._view_names), 1)

    @cached_property
    def _view_names(self) -> list[str]:
        views = {name.partition(".")[0] for name in self.files if name.startswith("rand")}
        return sorted(views, key=lambda view: (len(view), view))

    @property
    def checksum(self) -> int:
        return reduce(lambda crc, content: zlib.crc32(content, crc), self.files.values(), 0)

    @cached_property
    def record(self) -> dict[str, Any]:
        """A `PairRecord` in our own shards. Other people's may hold any JSON object, or none."""
        try:
            record = json.loads(self.files.get("json", b"{}"))
        except (ValueError, RecursionError):
            raise self._damaged("json") from None
        return record if isinstance(record, dict) else {}

    @property
    def episode(self) -> str:
        return str(self.record.get("episode", self.key))

    @property
    def camera(self) -> str:
        """The camera's name. Other people's records may give just that, or nothing."""
        camera = self.record.get("camera")
        name = camera.get("name") if isinstance(camera, dict) else camera
        return name if isinstance(name, str) else ""

    @property
    def is_real(self) -> bool:
        """Whether its randomized view is a real frame, and its clean view that frame's render."""
        return "twin" in self.record

    @property
    def has_mask(self) -> bool:
        return "seg.png" in self.files and "mask_ids" in self.record

    def clean(self) -> Image.Image:
        return to_rgb(self._image("clean"))

    def randomized(self, view: int = 0) -> Image.Image:
        names = self._view_names
        return to_rgb(self._image(names[view] if view < len(names) else f"rand{view}"))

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
        names = [f"{view}.{kind}" for kind in IMAGE_TYPES if f"{view}.{kind}" in self.files]
        if not names:
            raise CorruptDataError(f"{self.key} has no '{view}' image")
        try:
            image = Image.open(io.BytesIO(self.files[names[0]]), formats=("JPEG", "PNG"))
            image.load()
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
            raise self._damaged(names[0]) from None
        return image

    def _damaged(self, name: str) -> CorruptDataError:
        return CorruptDataError(f"{self.key}.{name} is damaged")


def center_square(image: Image.Image, size: int) -> np.ndarray:
    """The largest square in the middle of `image`, resized to `size` pixels."""
    return crop_square(image, size, 0.5)


def crop_square(image: Image.Image, size: int, offset: float) -> np.ndarray:
    """The largest square at a share `offset` along the long side, resized to `size` pixels."""
    side = min(image.size)
    left, top = (offset * (length - side) for length in image.size)
    box = (left, top, left + side, top + side)
    return np.array(image.resize((size, size), Image.Resampling.BILINEAR, box))


def _save(pixels: np.ndarray, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()
