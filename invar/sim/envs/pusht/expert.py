"""An expert that moves as people do: it orbits the block, comes in squarely, pushes and lets go."""

from collections.abc import Callable, Iterator

import numpy as np
import shapely

from invar.sim.envs.pusht.planning import STAND_OFF, Planner, Push, arcs, error, follow
from invar.sim.envs.pusht.tee import ARENA, OUTLINE, PUSHER_RADIUS, place, turn

ORBIT_GAP = 37  # from the block to the pusher's centre
ORBIT_SPEED, APPROACH_SPEED, PUSH_SPEED = 120, 70, 48  # px/s
LEAD_S = 0.25  # the pusher moves at the distance to its command over this
BRAKING = 3.5  # its speed over the distance left, near the end of a push (1/s)
PATIENCE = 70  # steps in one stage, after which it plans again
BLOCK = shapely.Polygon(OUTLINE)

Actions = Iterator[np.ndarray]


class Expert:
    def __init__(self, observe: Callable[[], np.ndarray], inertia: float) -> None:
        self.observe, self.inertia, self.planner = observe, inertia, Planner(inertia)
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
            yield from self._go_round(push)
            yield from self._push(push)
            yield self.pusher

    def _go_round(self, push: Push) -> Actions:
        start = push.point - STAND_OFF * push.inwards
        for _ in range(PATIENCE):
            here, goal = self._in_block_frame(self.pusher), self._within_reach(start)
            if np.linalg.norm(here - goal) < 12:
                return
            speed = min(ORBIT_SPEED, APPROACH_SPEED / 2 + 3 * float(np.linalg.norm(here - goal)))
            heading = self._next_in_sight(here, goal) - here
            yield self._move(speed * heading / max(np.linalg.norm(heading), 1e-6))

    def _next_in_sight(self, here: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """The farthest point of the shorter way round that can be made for in a straight line."""
        count = len(self.orbit)
        first, last = (np.linalg.norm(self.orbit - p, axis=1).argmin() for p in (here, goal))
        ways = [
            self.orbit[(first + way * np.arange(way * (last - first) % count + 1)) % count]
            for way in (1, -1)
        ]
        route = np.vstack([min(ways, key=lambda way: len(way) + 5 * self._outside(way)), goal])
        gaps = shapely.distance(BLOCK, shapely.points([here, goal]))
        lines = shapely.linestrings(np.stack(np.broadcast_arrays(here, route), axis=1))
        clear = shapely.distance(BLOCK, lines) > min(ORBIT_GAP - 6, *gaps) - 0.5
        return route[np.flatnonzero(clear)[-1] if clear.any() else 0]

    def _push(self, push: Push) -> Actions:
        """It watches the block, and goes on for as long as that brings it nearer to the target."""
        travels = np.linspace(0, 20, 81)
        ahead = arcs(push.point, push.inwards, travels, self.inertia)
        for _ in range(PATIENCE):
            offset = push.point - PUSHER_RADIUS * push.inwards - self._in_block_frame(self.pusher)
            gap = offset @ push.inwards
            left = travels[error(follow(self.pose, ahead), push.target).argmin()]
            if left < 0.5 or np.linalg.norm(aside := offset - gap * push.inwards) > 25:
                return
            speed = min(APPROACH_SPEED if gap > 3 else PUSH_SPEED, BRAKING * (left + max(gap, 0)))
            yield self._move(max(speed, 6) * push.inwards + 5 * aside)

    def _move(self, velocity: np.ndarray) -> np.ndarray:
        """The command for a velocity in the block's frame."""
        return np.clip(self.pusher + LEAD_S * turn(velocity, self.pose[2]), 0, ARENA)

    def _in_block_frame(self, point: np.ndarray) -> np.ndarray:
        return turn(point - self.pose[:2], -self.pose[2])

    def _within_reach(self, point: np.ndarray) -> np.ndarray:
        return self._in_block_frame(place(point, self.pose).clip(0, ARENA))

    def _outside(self, points: np.ndarray) -> int:
        beyond = abs(place(points, self.pose) - ARENA / 2) - ARENA / 2
        return int((beyond > ORBIT_GAP - PUSHER_RADIUS - 4).any(axis=1).sum())
