"""Resampling real frames into those of a pinhole camera with square pixels, as a twin holds."""

from dataclasses import dataclass, replace
from functools import cached_property

import mujoco
import numpy as np
from PIL import Image
from scipy import ndimage

from invar.data.real.clips import MAX_DECODED_SIDE
from invar.errors import InvarError
from invar.eval.sysid.pose.pinhole import Pinhole

MIN_SIDE = 48  # px
TOLERANCE = 0.01  # of an aspect ratio


@dataclass(frozen=True, eq=False)
class Rectifier:
    """Undistorts and resizes one camera's frames into the twin's.

    Attributes:
        source_size: The (height, width) of the recording's frames.
        camera: The scene's own camera, at the size of the twin's frames.
        distortion: OpenCV's k1, k2, p1, p2, k3, k4, k5, k6.
    """

    source_size: tuple[int, int]
    camera: Pinhole
    distortion: np.ndarray

    @classmethod
    def from_model(
        cls, model: mujoco.MjModel, name: str, size: tuple[int, int], trust_intrinsics: bool
    ) -> "Rectifier":
        """Use the model's camera `name`. Pixels are square unless trusted intrinsics say not."""
        height, width = size
        if min(size) < MIN_SIDE:
            raise InvarError(f"The frames of '{name}' are too small. Give {MIN_SIDE} px a side.")
        index = model.camera(name).id
        distortion = np.array(model.cam_distortion[index], float)
        aspect = width / height
        if model.cam_sensorsize[index, 1] and (trust_intrinsics or distortion.any()):
            columns, rows = model.cam_resolution[index]
            if abs(columns / rows / aspect - 1) > TOLERANCE:
                raise InvarError(
                    f"The camera '{name}' is calibrated for {columns}x{rows}, but its frames are "
                    f"{width}x{height}. Give it the resolution and intrinsics of these frames."
                )
            across, down = model.cam_sensorsize[index] / model.cam_intrinsic[index, :2]
            if abs(across / down / aspect - 1) > TOLERANCE / 2:
                aspect = float(across / down)
        twin_height = min(height, MAX_DECODED_SIDE, round(MAX_DECODED_SIDE / aspect))
        camera = Pinhole.from_model(model, name, (twin_height, round(twin_height * aspect)))
        if aspect != width / height:
            # The principal point's offset is stretched with the pixels.
            focal_x, _, offset_x, _ = model.cam_intrinsic[index].astype(float)
            left = camera.size[1] / 2 - camera.focal * offset_x / focal_x
            camera = replace(camera, principal=np.array([left, camera.principal[1]]))
        return cls(size, camera, distortion)

    def __call__(self, frame: np.ndarray) -> Image.Image:
        height, width = self.source_size
        if abs(frame.shape[1] / frame.shape[0] * height / width - 1) > TOLERANCE:
            raise InvarError(
                f"One camera has frames of {width}x{height} and of {frame.shape[1]}x"
                f"{frame.shape[0]}. A camera's frames must all be cropped alike."
            )
        picture = Image.fromarray(frame).resize(self.camera.size[::-1], Image.Resampling.LANCZOS)
        if not self.distortion.any():
            return picture
        channels = [
            ndimage.map_coordinates(
                np.asarray(channel), self._distortion_map, order=1, mode="nearest"
            )
            for channel in picture.split()
        ]
        return Image.fromarray(np.dstack(channels))

    @cached_property
    def _distortion_map(self) -> np.ndarray:
        """(2, H, W): the row and the column at which the lens puts each pinhole pixel."""
        camera = self.camera
        center = camera.principal[::-1, None, None] - 0.5
        y, x = (np.indices(camera.size) - center) / camera.focal
        k1, k2, p1, p2, k3, k4, k5, k6 = self.distortion
        r2 = x**2 + y**2
        radial = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
        across = radial * x + 2 * p1 * x * y + p2 * (r2 + 2 * x**2)
        down = radial * y + p1 * (r2 + 2 * y**2) + 2 * p2 * x * y
        return np.stack([down, across]) * camera.focal + center
