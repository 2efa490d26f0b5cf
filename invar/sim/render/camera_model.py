"""A real camera's colour grade, noise and background, as a file and as applied to a render."""

import base64
import io
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from invar._utils.files import Format
from invar._utils.images import read_image
from invar.errors import InvarError, first_line

FORMAT = Format("camera-calibration", 1, ("cameras",))
MAX_BYTES = 100_000_000
PLATE_SIDE = 1024
SOFTENING_PX = 0.5


@dataclass(frozen=True, eq=False)
class CameraModel:
    """Values are shares of white."""

    gain: np.ndarray  # (3,)
    offset: np.ndarray
    shot_noise: float  # the variance is shot_noise * mean + read_noise
    read_noise: float
    pixels: int  # in the frames that the noise was measured on
    plate: Image.Image | None = None
    plate_sources: dict[str, list[int]] = field(default_factory=dict)

    def grade(self, image: np.ndarray) -> np.ndarray:
        return _bytes(image / 255 * self.gain + self.offset)

    def over_plate(self, image: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """`kept` is a bool mask, of any size, of what stays in front of the plate."""
        if self.plate is None:
            return image
        size = image.shape[1], image.shape[0]
        mask = Image.fromarray(255 * kept.astype(np.uint8)).resize(size, Image.Resampling.BOX)
        soft = mask.filter(ImageFilter.GaussianBlur(SOFTENING_PX))
        plate = ImageOps.fit(self.plate, size, Image.Resampling.BILINEAR)
        return np.asarray(Image.composite(Image.fromarray(image), plate, soft))

    def add_noise(self, image: np.ndarray) -> np.ndarray:
        """A smaller frame has less, as a real one has when it is shrunk to that size."""
        signal, shrink = image / 255, min(1, image[..., 0].size / self.pixels)
        variance = shrink * (self.shot_noise * signal + self.read_noise)
        rng = np.random.default_rng(zlib.crc32(image.tobytes()))  # so that it can be drawn again
        return _bytes(signal + np.sqrt(variance) * rng.standard_normal(image.shape))

    def to_json(self) -> dict[str, Any]:
        return {
            "gain": self.gain.round(4).tolist(),
            "offset": self.offset.round(4).tolist(),
            "shot_noise": float(f"{self.shot_noise:.4g}"),
            "read_noise": float(f"{self.read_noise:.4g}"),
            "pixels": self.pixels,
            "plate_sources": self.plate_sources,
            "plate": self.plate and _encode(self.plate),
        }


def read_calibration(path: Path) -> dict[str, CameraModel]:
    """By the name of the simulated camera, which is empty if it was not known."""
    fix = "Give --calibration a file from `invar calibrate camera`."
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InvarError(f"{path.absolute()} is no file, or is over {MAX_BYTES // 10**6} MB. {fix}")
    try:
        cameras = {name: _parse(one, path) for name, one in FORMAT.read(path)["cameras"].items()}
        if not cameras:
            raise ValueError("it has no camera")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InvarError(f"{path} is damaged ({reason}). Correct it. {fix}") from None
    return cameras


def _parse(entry: dict[str, Any], path: Path) -> CameraModel:
    gain, offset = (np.array(entry[name], float) for name in ("gain", "offset"))
    noise = np.array([entry["shot_noise"], entry["read_noise"]], float)
    if gain.shape != (3,) or offset.shape != (3,) or not np.isfinite([gain, offset]).all():
        raise ValueError("gain and offset must be three numbers each")
    if not (((noise >= 0) & (noise <= 1)).all() and (pixels := int(entry["pixels"])) > 0):
        raise ValueError("the noise must be from 0 to 1, and pixels above 0")
    shot, read = noise.tolist()
    if not entry.get("plate"):
        return CameraModel(gain, offset, shot, read, pixels)
    plate = read_image(path, PLATE_SIDE, io.BytesIO(base64.b64decode(entry["plate"])))
    sources = {name: [int(a), int(b)] for name, (a, b) in entry["plate_sources"].items()}
    return CameraModel(gain, offset, shot, read, pixels, plate, sources)


def _encode(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(255 * values.clip(0, 1)).astype(np.uint8)
