"""An initial camera pose from a few 2-D to 3-D correspondences, by Perspective-n-Point (PnP)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import mujoco
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from invar.data.real import columns, tables
from invar.errors import InvarError, suggest
from invar.eval.sysid.pose.pinhole import Pinhole
from invar.eval.sysid.pose.rectify import Rectifier
from invar.eval.sysid.pose.trajectory import Trajectory

COLUMNS = ("frame", "point", "x", "y")
REMEDY = "Give --points a table with the header frame,point,x,y, and camera if there are several."
MIN_POINTS = 4
MAX_POINTS = 1000
MIN_SPREAD_M = 0.005  # from a straight line
MAX_RESIDUAL = 0.05  # of the frame's diagonal


@dataclass(frozen=True)
class Correspondence:
    """A site, body or geom named `point`, seen at pixel (x, y) of the recording's `frame`."""

    line: int
    frame: int
    point: str
    x: float
    y: float


def read_points(path: Path, cameras: Sequence[str]) -> dict[str, list[Correspondence]]:
    """Read the correspondences of each camera that the file has any for."""
    table = tables.read_table(path, REMEDY)
    header = [columns.words(name).removesuffix(" px") for name in table.header]
    for name in (*COLUMNS, "camera") if len(cameras) > 1 else COLUMNS:
        if header.count(name) != 1:
            raise InvarError(f"{path} needs one column named '{name}'. {REMEDY}")
    text = [header.index(name) for name in ("point", "camera") if name in header]
    rows = table.read([header.index(name) for name in ("frame", "x", "y")], text)
    if len(rows.lines) > MAX_POINTS:
        raise InvarError(f"{path} has {len(rows.lines)} points. Give {MIN_POINTS} to {MAX_POINTS}.")
    points: dict[str, list[Correspondence]] = {}
    parts = (part.tolist() for part in (rows.lines, rows.numbers, *rows.text))
    for line, (frame, x, y), name, *named_camera in zip(*parts, strict=True):
        camera = (named_camera or cameras)[0]
        if camera not in cameras:
            raise InvarError(
                f"Line {line} of {path} has the camera '{camera}', which no --camera names. "
                f"{suggest(camera, cameras)}"
            )
        if not frame.is_integer():
            raise InvarError(f"Line {line} of {path} has the frame {frame}. Give a whole number.")
        point = Correspondence(line, int(frame), name, x, y)
        points.setdefault(camera, []).append(point)
    return points


def camera_from_points(
    path: Path,
    points: Sequence[Correspondence],
    rectifier: Rectifier,
    trajectory: Trajectory,
    mount: int,
    lag: float,
) -> Pinhole:
    """The scene's camera, moved to see `points` where they are. `path` is for messages."""
    height, width = rectifier.source_size
    for point in points:
        if not 0 <= point.frame < len(trajectory):
            raise InvarError(
                f"Line {point.line} of {path} has the frame {point.frame}. Count frames from 0 to "
                f"{len(trajectory) - 1}, through all episodes."
            )
        if not (0 <= point.x <= width and 0 <= point.y <= height):
            raise InvarError(
                f"Line {point.line} of {path} has the pixel ({point.x:g}, {point.y:g}), outside "
                f"the {width}x{height} frames. Count x and y from their top left corner."
            )
    positions = np.array([_locate(path, point, trajectory, mount, lag) for point in points])
    distinct = len(np.unique(positions.round(3), axis=0))
    spreads = np.linalg.svd(positions - positions.mean(axis=0), compute_uv=False)
    if distinct < MIN_POINTS or spreads[1] < MIN_SPREAD_M * math.sqrt(len(points)):
        raise InvarError(
            f"{path} has {distinct} distinct points for one camera. Give at least {MIN_POINTS} "
            "that do not lie on a line."
        )
    scale = np.array(rectifier.camera.size[::-1]) / (width, height)
    pixels = np.array([(point.x, point.y) for point in points]) * scale
    camera = solve_pnp(rectifier.camera, positions, pixels)
    residuals = np.linalg.norm((camera.project(positions) - pixels) / scale, axis=1)
    if residuals.max() > MAX_RESIDUAL * math.hypot(height, width):
        raise InvarError(
            f"No camera agrees with the points in {path}: line {points[residuals.argmax()].line} "
            f"is {residuals.max():.0f} px off. Check the points, and the camera's fovy."
        )
    return camera


def solve_pnp(camera: Pinhole, points: np.ndarray, pixels: np.ndarray) -> Pinhole:
    """Minimize the robust reprojection error by least squares, from 24 initial orientations."""
    center = points.mean(axis=0)
    spread = np.linalg.norm(points.std(axis=0))
    distance = camera.focal * spread / max(np.linalg.norm(pixels.std(axis=0)), 1)
    results = []
    for rotation in Rotation.create_group("O").as_matrix():
        start = replace(camera, rotation=rotation, position=center + distance * rotation[:, 2])
        result = least_squares(
            _residuals,
            np.zeros(6),
            loss="soft_l1",
            f_scale=0.01 * camera.focal,
            max_nfev=40,
            args=(start, points, pixels),
        )
        results.append((result.cost, start.moved(np.append(result.x, 0))))
    return min(results, key=lambda result: result[0])[1]


def _residuals(
    step: np.ndarray, start: Pinhole, points: np.ndarray, pixels: np.ndarray
) -> np.ndarray:
    return (start.moved(np.append(step, 0)).project(points) - pixels).ravel()


def _locate(
    path: Path, point: Correspondence, trajectory: Trajectory, mount: int, lag: float
) -> np.ndarray:
    """The point in the frame of the body `mount`. A name means a site, else a body, else a geom."""
    model = trajectory.model
    data = mujoco.MjData(model)
    data.qpos[:] = trajectory.state(point.frame, lag)
    mujoco.mj_kinematics(model, data)
    positions = {model.geom(i).name: data.geom_xpos[i] for i in range(model.ngeom)}
    positions |= {model.body(i).name: data.xpos[i] for i in range(model.nbody)}
    positions |= {model.site(i).name: data.site_xpos[i] for i in range(model.nsite)}
    positions.pop("", None)
    if point.point not in positions:
        raise InvarError(
            f"Line {point.line} of {path} has '{point.point}', which is not a site, a body or a "
            f"geom of the scene. {suggest(point.point, positions)}"
        )
    return (positions[point.point] - data.xpos[mount]) @ data.xmat[mount].reshape(3, 3)
