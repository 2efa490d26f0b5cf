"""A real camera's color grade, noise and background, as a file and as applied to a render."""

import base64
import io
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from invar._utils.files import Format
from invar._utils.images import read_image
from invar.errors import InvarError, first_line

MAX_BYTES = 100_000_000
PLATE_SIDE = 1024
SOFTENING_PX = 0.5


class CameraModelRecord(TypedDict):
    """A `CameraModel` as it is stored."""

    real_camera: NotRequired[str]
    gain: list[float]
    offset: list[float]
    shot_noise: float
    read_noise: float
    pixels: int
    plate_sources: dict[str, list[int]]
    plate: str | None  # a PNG, in base64


class CameraCalibrationResult(TypedDict):
    """The file that `invar calibrate camera` writes."""

    format: NotRequired[str]
    format_version: NotRequired[int]
    warnings: list[str]
    inputs: dict[str, str | None]
    cameras: dict[str, CameraModelRecord]


FORMAT = Format[CameraCalibrationResult]("camera-calibration", 1, ("cameras",))


@dataclass(frozen=True, eq=False)
class CameraModel:
    """A real camera's color grade, noise and background plate. White is 1."""

    gain: np.ndarray  # (3,)
    offset: np.ndarray
    shot_noise: float  # The variance is shot_noise * mean + read_noise.
    read_noise: float
    pixels: int  # The size of the frames that the noise was measured on.
    plate: Image.Image | None = None
    plate_sources: dict[str, list[int]] = field(default_factory=dict)

    def grade(self, image: np.ndarray) -> np.ndarray:
        return _to_uint8(image / 255 * self.gain + self.offset)

    def over_plate(self, image: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Composite an image over the plate. `kept` is a bool mask, of any size, of what stays."""
        if self.plate is None:
            return image
        size = image.shape[1], image.shape[0]
        mask = Image.fromarray(255 * kept.astype(np.uint8)).resize(size, Image.Resampling.BOX)
        soft = mask.filter(ImageFilter.GaussianBlur(SOFTENING_PX))
        plate = ImageOps.fit(self.plate, size, Image.Resampling.BILINEAR)
        return np.asarray(Image.composite(Image.fromarray(image), plate, soft))

    def add_noise(self, image: np.ndarray) -> np.ndarray:
        """Add sensor noise. A smaller frame gets less, as a real one has once it is shrunk."""
        signal = image / 255
        shrink = min(1, image[..., 0].size / self.pixels)
        variance = shrink * (self.shot_noise * signal + self.read_noise)
        # The image seeds its own noise, so that it can be rendered again.
        rng = np.random.default_rng(zlib.crc32(image.tobytes()))
        return _to_uint8(signal + np.sqrt(variance) * rng.standard_normal(image.shape))

    def to_json(self) -> CameraModelRecord:
        return {
            "gain": self.gain.round(4).tolist(),
            "offset": self.offset.round(4).tolist(),
            "shot_noise": float(f"{self.shot_noise:.4g}"),
            "read_noise": float(f"{self.read_noise:.4g}"),
            "pixels": self.pixels,
            "plate_sources": self.plate_sources,
            "plate": _encode(self.plate) if self.plate else None,
        }


def read_calibration(path: Path) -> dict[str, CameraModel]:
    """A file's cameras, by the name of the simulated camera. An unknown name is empty."""
    fix = "Give --calibration a file from `invar calibrate camera`."
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        limit = f"{MAX_BYTES // 10**6} MB"
        raise InvarError(f"{path.absolute()} is not a file, or is over {limit}. {fix}")
    try:
        entries = FORMAT.read(path)["cameras"]
        cameras = {name: _parse(entry, path) for name, entry in entries.items()}
        if not cameras:
            raise ValueError("it has no camera")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InvarError(f"{path} is damaged ({reason}). Correct it. {fix}") from None
    return cameras


def _parse(entry: CameraModelRecord, path: Path) -> CameraModel:
    gain = np.array(entry["gain"], float)
    offset = np.array(entry["offset"], float)
    noise = np.array([entry["shot_noise"], entry["read_noise"]], float)
    if gain.shape != (3,) or offset.shape != (3,) or not np.isfinite([gain, offset]).all():
        raise ValueError("gain and offset must be three numbers each")
    if (gain <= 0).any() or (abs(offset) > 1).any():
        raise ValueError("the gain must be above 0, and the offset from -1 to 1")
    pixels = int(entry["pixels"])
    if pixels <= 0 or not ((noise >= 0) & (noise <= 1)).all():
        raise ValueError("the noise must be from 0 to 1, and pixels above 0")
    shot_noise, read_noise = noise.tolist()
    encoded = entry.get("plate")
    if not encoded:
        return CameraModel(gain, offset, shot_noise, read_noise, pixels)
    plate = read_image(path, PLATE_SIDE, io.BytesIO(base64.b64decode(encoded)))
    sources = {name: [int(a), int(b)] for name, (a, b) in entry["plate_sources"].items()}
    return CameraModel(gain, offset, shot_noise, read_noise, pixels, plate, sources)


def _encode(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _to_uint8(values: np.ndarray) -> np.ndarray:
    return np.rint(255 * values.clip(0, 1)).astype(np.uint8)
