"""A pinhole camera: projection, small updates, and reading it from a model."""

from dataclasses import dataclass, replace

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from invar.errors import InvarError

MIN_DEPTH = 0.01  # m


def is_fixed(model: mujoco.MjModel, name: str) -> bool:
    """Whether no joint moves this camera."""
    return not model.body_weldid[model.camera(name).bodyid[0]]


@dataclass(frozen=True, eq=False)
class Pinhole:
    """A camera's extrinsics and intrinsics. As in MuJoCo, it looks along its -z axis, with y up.

    Pixels are square. Their coordinates are (x, y) from the image's top left corner, so the first
    pixel's center is (0.5, 0.5).

    Attributes:
        position: In meters, in the frame of the body that carries the camera.
        rotation: (3, 3), whose columns are the camera's axes in that frame.
        focal: The focal length in pixels.
        principal: The principal point.
        size: The image's (height, width).
    """

    position: np.ndarray
    rotation: np.ndarray
    focal: float
    principal: np.ndarray
    size: tuple[int, int]

    @classmethod
    def from_model(cls, model: mujoco.MjModel, name: str, size: tuple[int, int]) -> "Pinhole":
        """The model's camera `name`, as invar renders it at this size."""
        camera = model.camera(name).id
        if model.cam_projection[camera] != mujoco.mjtProjection.mjPROJ_PERSPECTIVE:
            raise InvarError(
                f"The camera '{name}' is orthographic or a fisheye. Make it a perspective camera, "
                "and undistort a fisheye's frames to match."
            )
        if model.cam_mode[camera] != mujoco.mjtCamLight.mjCAMLIGHT_FIXED:
            raise InvarError(
                f"The camera '{name}' tracks or targets a body, as no mounted camera does. Remove "
                "its mode, and aim it with xyaxes or quat."
            )
        height, width = size
        principal = np.array([width / 2, height / 2])
        if sensor_height := model.cam_sensorsize[camera, 1]:
            intrinsics = model.cam_intrinsic[camera].astype(float) * height / sensor_height
            focal = intrinsics[1]
            principal = principal - intrinsics[2:]
        else:
            focal = height / 2 / np.tan(np.radians(model.cam_fovy[camera]) / 2)
        rotation = Rotation.from_quat(np.roll(model.cam_quat[camera], -1)).as_matrix()
        return cls(model.cam_pos[camera].copy(), rotation, float(focal), principal, size)

    @property
    def quaternion(self) -> np.ndarray:
        """The rotation as (w, x, y, z)."""
        return np.roll(Rotation.from_matrix(self.rotation).as_quat(canonical=True), 1)

    def depth(self, points: np.ndarray) -> np.ndarray:
        return (self.position - points) @ self.rotation[:, 2]

    def project(self, points: np.ndarray) -> np.ndarray:
        """(N, 3) points to (N, 2) pixels. Points behind the camera land far outside the image."""
        local = (points - self.position) @ self.rotation
        depth = np.maximum(-local[:, 2:], MIN_DEPTH)
        return self.principal + local[:, :2] * [self.focal, -self.focal] / depth

    def unproject(self, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        tangents = (pixels - self.principal) / [self.focal, -self.focal]
        local = np.column_stack([tangents, -np.ones(len(pixels))]) * depth[:, None]
        return local @ self.rotation.T + self.position

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        return np.asarray(((pixels >= 0) & (pixels < self.size[::-1])).all(axis=1))

    def moved(self, step: np.ndarray) -> "Pinhole":
        """The camera after `step`: a rotation vector (rad), a translation (m) and a log zoom."""
        return replace(
            self,
            position=self.position + self.rotation @ step[3:6],
            rotation=self.rotation @ Rotation.from_rotvec(step[:3]).as_matrix(),
            focal=self.focal * float(np.exp(step[6])),
        )

    def jacobian(self, points: np.ndarray) -> np.ndarray:
        """(N, 2, 7): how each point's pixel changes with the step of `moved`."""
        epsilon = 1e-6
        pixels = self.project(points)
        changes = [self.moved(step).project(points) - pixels for step in epsilon * np.eye(7)]
        return np.stack(changes, axis=-1) / epsilon

    def resized(self, size: tuple[int, int]) -> "Pinhole":
        """The same view, for an image of the same proportions."""
        scale = np.array(size[::-1]) / self.size[::-1]
        return replace(
            self, focal=self.focal * float(scale[1]), principal=self.principal * scale, size=size
        )

    def distance(self, other: "Pinhole", points: np.ndarray) -> float:
        """The mean reprojection distance (px) between two cameras."""
        return float(np.linalg.norm(self.project(points) - other.project(points), axis=1).mean())
