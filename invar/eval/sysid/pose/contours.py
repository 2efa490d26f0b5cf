"""The robot's and the objects' occluding contours, as 3-D points that any camera can project."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from invar.eval.sysid.pose.rendering import DepthImage

DEPTH_JUMP = 0.03  # of the depth
STRIDE = 3  # Neighboring points of a supersampled render would repeat each other.


@dataclass(frozen=True, eq=False)
class Contours:
    """Contour points of several frames.

    Attributes:
        frame: (N,) the index of each point's frame.
        body: (N,) the id of the body that carries it.
        points: (N, 3) in meters, in the frame of the camera's mount.
        normals: (N, 2) unit vectors in the image, across the contour.
    """

    frame: np.ndarray
    body: np.ndarray
    points: np.ndarray
    normals: np.ndarray

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def orientation(self) -> np.ndarray:
        """(N,) complex. The real part of its product with an edge field is their agreement."""
        return ((self.normals[:, 0] - 1j * self.normals[:, 1]) ** 2).astype(np.complex64)

    @classmethod
    def join(cls, parts: list["Contours"]) -> "Contours":
        """Concatenate the contours of several frames."""
        return cls(
            np.concatenate([part.frame for part in parts]),
            np.concatenate([part.body for part in parts]),
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.normals for part in parts]),
        )


def find_contours(image: DepthImage, frame: int) -> Contours:
    """Find where the foreground ends, or occludes more of itself. `frame` labels the points."""
    across = _outward(image.depth, image.foreground)
    down = _outward(image.depth.T, image.foreground.T).T
    rows, columns = np.nonzero(across | down)
    rows = rows[::STRIDE]
    columns = columns[::STRIDE]
    normals = np.column_stack([_smoothed_at(side, rows, columns) for side in (across, down)])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
    # The contour runs along the pixel's outer side, not through its center.
    pixels = np.column_stack([columns, rows]) + 0.5 + 0.5 * normals
    points = image.camera.unproject(pixels, image.depth[rows, columns])
    return Contours(np.full(len(rows), frame), image.body[rows, columns], points, normals)


def _outward(depth: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """1 where a pixel occludes its right neighbor, -1 where its left one, and otherwise 0."""
    left = np.s_[:, :-1]
    right = np.s_[:, 1:]
    outward = np.zeros(depth.shape, np.int8)
    for near, far, sign in ((left, right, 1), (right, left, -1)):
        is_behind = depth[far] > depth[near] * (1 + DEPTH_JUMP)
        is_scenery = ~foreground[far] & (depth[far] > depth[near] * (1 - DEPTH_JUMP))
        outward[near][foreground[near] & (is_behind | is_scenery)] += sign
    return outward


def _smoothed_at(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A Gaussian filter, evaluated at these pixels alone."""
    radius = 3
    side = 2 * radius + 1
    impulse = np.pad([[1.0]], radius)
    kernel = ndimage.gaussian_filter(impulse, 1.7, mode="constant")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, radius), (side, side))
    return np.tensordot(windows[rows, columns], kernel)
