"""Sampling a free camera that sees the robot at its work."""

import mujoco
import numpy as np

from invar.sim.render import camera
from invar.sim.scene import Scene
from invar.sim.tool_frames import find_tools

TRIES = 24
MAX_POINTS = 6  # of each kind, to cast rays at
MIN_SEEN = 0.6


def sample_orbit(rng: np.random.Generator, scene: Scene, data: mujoco.MjData) -> list[float]:
    """Sample a `Viewpoint.orbit` above the horizon, whose frame the workspace mostly fills.

    Views from behind walls, furniture or the robot's own trunk are sampled again.
    """
    center, radius = scene.workspace(data)
    targets = _targets(scene, data, center, radius)
    best: tuple[float, list[float]] = (-1, [])
    # Later tries stand closer, so that some are inside a small room.
    for closeness in np.minimum(1, np.linspace(1.5, 0.4, TRIES)):
        orbit = camera.sample_orbit(rng, center, float(closeness * radius))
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
