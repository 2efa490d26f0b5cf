"""An expert that moves as people do: it orbits the block, comes in squarely, pushes and lets go."""

from collections.abc import Callable, Iterator

import numpy as np
import shapely

from invar.sim.envs.pusht.planning import STAND_OFF, Planner, Push, arcs, compose, pose_error
from invar.sim.envs.pusht.tee import ARENA, OUTLINE, PUSHER_RADIUS, rotate, to_arena

ORBIT_GAP = 37  # px from the block to the pusher's centre
ORBIT_SPEED = 120  # px/s
APPROACH_SPEED = 70
PUSH_SPEED = 48
LEAD_S = 0.25  # The pusher's speed is the distance to its command, divided by this.
BRAKING = 3.5  # Near the end of a push, the speed is this (1/s) times the distance left.
MAX_PHASE_STEPS = 70  # After this many steps in one phase, it plans again.
BLOCK = shapely.Polygon(OUTLINE)

Actions = Iterator[np.ndarray]


class PushTExpert:
    """A scripted Push-T policy, which plans a push, circles to it, and pushes under feedback."""

    def __init__(self, observe: Callable[[], np.ndarray], inertia: float) -> None:
        self.observe = observe
        self.inertia = inertia
        self.planner = Planner(inertia)
        self.orbit = shapely.get_coordinates(BLOCK.buffer(ORBIT_GAP, 4).segmentize(8))[:-1]

    @property
    def pusher(self) -> np.ndarray:
        return self.observe()[:2]

    @property
    def pose(self) -> np.ndarray:
        return self.observe()[2:]

    def actions(self) -> Actions:
        while True:
            push = self.planner.choose(self.pusher, self.pose)
            yield from self._orbit_to(push)
            yield from self._push(push)
            yield self.pusher

    def _orbit_to(self, push: Push) -> Actions:
        start = push.point - STAND_OFF * push.inwards
        for _ in range(MAX_PHASE_STEPS):
            here = self._in_block_frame(self.pusher)
            goal = self._within_reach(start)
            if np.linalg.norm(here - goal) < 12:
                return
            speed = min(ORBIT_SPEED, APPROACH_SPEED / 2 + 3 * float(np.linalg.norm(here - goal)))
            heading = self._next_in_sight(here, goal) - here
            yield self._move(speed * heading / max(np.linalg.norm(heading), 1e-6))

    def _next_in_sight(self, here: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """The farthest waypoint of the shorter way round that a straight line can reach."""
        count = len(self.orbit)
        first, last = (np.linalg.norm(self.orbit - p, axis=1).argmin() for p in (here, goal))
        ways = [
            self.orbit[(first + way * np.arange(way * (last - first) % count + 1)) % count]
            for way in (1, -1)
        ]
        shortest = min(ways, key=lambda way: len(way) + 5 * self._count_outside(way))
        route = np.vstack([shortest, goal])
        gaps = shapely.distance(BLOCK, shapely.points([here, goal]))
        lines = shapely.linestrings(np.stack(np.broadcast_arrays(here, route), axis=1))
        clear = shapely.distance(BLOCK, lines) > min(ORBIT_GAP - 6, *gaps) - 0.5
        return route[np.flatnonzero(clear)[-1] if clear.any() else 0]

    def _push(self, push: Push) -> Actions:
        """Push for as long as that brings the observed block nearer to the target."""
        travels = np.linspace(0, 20, 81)
        ahead = arcs(push.point, push.inwards, travels, self.inertia)
        for _ in range(MAX_PHASE_STEPS):
            offset = push.point - PUSHER_RADIUS * push.inwards - self._in_block_frame(self.pusher)
            gap = offset @ push.inwards
            remaining = travels[pose_error(compose(self.pose, ahead), push.target).argmin()]
            aside = offset - gap * push.inwards
            if remaining < 0.5 or np.linalg.norm(aside) > 25:
                return
            top_speed = APPROACH_SPEED if gap > 3 else PUSH_SPEED
            speed = min(top_speed, BRAKING * (remaining + max(gap, 0)))
            yield self._move(max(speed, 6) * push.inwards + 5 * aside)

    def _move(self, velocity: np.ndarray) -> np.ndarray:
        """The command for a velocity in the block's frame."""
        return np.clip(self.pusher + LEAD_S * rotate(velocity, self.pose[2]), 0, ARENA)

    def _in_block_frame(self, point: np.ndarray) -> np.ndarray:
        return rotate(point - self.pose[:2], -self.pose[2])

    def _within_reach(self, point: np.ndarray) -> np.ndarray:
        return self._in_block_frame(to_arena(point, self.pose).clip(0, ARENA))

    def _count_outside(self, points: np.ndarray) -> int:
        beyond = abs(to_arena(points, self.pose) - ARENA / 2) - ARENA / 2
        return int((beyond > ORBIT_GAP - PUSHER_RADIUS - 4).any(axis=1).sum())
