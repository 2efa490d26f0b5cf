"""Sampling free cameras that see the robot at its work: around it, close up and from afar."""

from collections.abc import Iterable

import mujoco
import numpy as np

from invar.sim.render import camera
from invar.sim.scene import Scene
from invar.sim.tool_frames import find_tools

TRIES = 24
MAX_POINTS = 6  # of each kind, to cast rays at
MIN_SEEN = 0.6
CLOSEUP_HALF_HEIGHT = (0.09, 0.35)  # m, of what the frame spans at the target
DISTANT_HALF_HEIGHT = (0.65, 1.5)  # the same, in radii of the robot
MAX_DISTANCE = 2.5  # m, unless the robot is too large to fit


def sample_orbit(rng: np.random.Generator, scene: Scene, data: mujoco.MjData) -> list[float]:
    """Sample a `Viewpoint.orbit` above the horizon, whose frame the workspace mostly fills.

    Views from behind walls, furniture or the robot's own trunk are sampled again.
    """
    center, radius = scene.workspace(data)
    # Later tries stand closer, so that some are inside a small room.
    closeness = np.minimum(1, np.linspace(1.5, 0.4, TRIES))
    orbits = (camera.sample_orbit(rng, center, float(share * radius)) for share in closeness)
    return _first_clear(scene, data, orbits, _targets(scene, data, center, radius), radius)


def sample_closeup(rng: np.random.Generator, scene: Scene, data: mujoco.MjData) -> list[float]:
    """Sample a `Viewpoint.orbit` near one object of the workspace, or near a tool."""
    center, radius = scene.workspace(data)
    bodies = np.unique(scene.model.geom_bodyid[scene.geoms("object")])
    points = data.xipos[bodies]
    points = points[np.linalg.norm(points - center, axis=1) <= radius]
    if not len(points) or rng.random() < 0.3:
        points = np.reshape([tool.position(data) for tool in find_tools(scene)] or center, (-1, 3))
    point = rng.choice(points)
    half_height = float(np.exp(rng.uniform(*np.log(CLOSEUP_HALF_HEIGHT))))
    distance = max(0.2, _distance_that_spans(scene, half_height))
    target = point + half_height * rng.uniform(-0.4, 0.4, 3) * (1, 1, 0.3)
    orbits = (
        [*target.tolist(), distance, rng.uniform(0, 360), rng.uniform(-80, -8)]
        for _ in range(TRIES)
    )
    return _first_clear(scene, data, orbits, [point[None]], radius=0.25)


def sample_distant(rng: np.random.Generator, scene: Scene, data: mujoco.MjData) -> list[float]:
    """Sample a `Viewpoint.orbit` that shows the whole robot, mostly from about its own height."""
    center, radius = scene.workspace(data)
    robot = data.geom_xpos[scene.geoms("robot")]
    middle = (robot.min(axis=0) + robot.max(axis=0)) / 2 if len(robot) else center

    def sample() -> list[float]:
        target = middle + radius * rng.uniform(-0.25, 0.25, 3) * (1, 1, 0.5)
        distance = _distance_that_spans(scene, radius * rng.uniform(*DISTANT_HALF_HEIGHT))
        distance = min(distance, max(MAX_DISTANCE, 2 * radius))
        return [*target.tolist(), distance, rng.uniform(0, 360), -55 * rng.random() ** 1.7]

    orbits = (sample() for _ in range(TRIES))
    return _first_clear(scene, data, orbits, _targets(scene, data, center, radius), radius)


SAMPLERS = {
    camera.ORBIT: sample_orbit,
    camera.CLOSEUP: sample_closeup,
    camera.DISTANT: sample_distant,
}


def _distance_that_spans(scene: Scene, half_height: float) -> float:
    return float(half_height / np.tan(np.radians(scene.model.vis.global_.fovy) / 2))


def _first_clear(
    scene: Scene,
    data: mujoco.MjData,
    orbits: Iterable[list[float]],
    targets: list[np.ndarray],
    radius: float,
) -> list[float]:
    """The first orbit that sees enough of each group of targets, or else the best of them."""
    best: tuple[float, list[float]] = (-1, [])
    for orbit in orbits:
        azimuth, elevation = np.radians(orbit[4:])
        forward = [np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]
        position = orbit[:3] - orbit[3] * np.cos(elevation) * np.array(forward)
        shares = [
            np.mean([_is_seen(scene, data, position, point, radius) for point in points])
            for points in targets
        ]
        if min(shares, default=1) >= MIN_SEEN:
            return orbit
        best = max(best, (float(np.mean(shares)), orbit))
    return best[1]


def _targets(
    scene: Scene, data: mujoco.MjData, center: np.ndarray, radius: float
) -> list[np.ndarray]:
    """Points of the robot, of its tools, and of the objects in the workspace."""
    tools = [tool.position(data) for tool in find_tools(scene)[:MAX_POINTS]]
    kinds = [data.geom_xpos[scene.geoms(role)] for role in ("robot", "object")]
    targets = []
    for points in (*kinds, np.reshape(tools, (-1, 3))):
        inside = points[np.linalg.norm(points - center, axis=1) <= radius]
        if len(inside):
            targets.append(inside[:: -(-len(inside) // MAX_POINTS)])
    return targets


def _is_seen(
    scene: Scene, data: mujoco.MjData, position: np.ndarray, point: np.ndarray, radius: float
) -> bool:
    distance = np.linalg.norm(point - position)
    along, geom = scene.first_hit(data, position, (point - position) / distance)
    if geom < 0:
        return True
    # The point lies inside a body, whose own surface the ray meets first.
    return bool(along > distance - radius * (0.05 if scene.scenery[geom] else 0.4))
