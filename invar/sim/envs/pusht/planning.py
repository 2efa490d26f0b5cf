"""Which edge to push, where, and how far.

The block stops as soon as it is let go, and the pusher has no friction. So a square push on one
spot carries the block along an arc, and two such pushes can be searched for outright.
"""

from typing import NamedTuple

import numpy as np
import shapely

from invar.sim.envs.pusht.tee import (
    ARENA,
    CENTRE,
    GOAL,
    OUTLINE,
    PUSHER_RADIUS,
    cross,
    place,
    turn,
    wrap,
)

SPOT_SPACING, CORNER_MARGIN = 4, 6
STAND_OFF = 32  # of the pusher's centre from the edge, where an approach begins
LENGTHS = np.geomspace(1.5, 260, 36)  # of the pusher's travel
LARGEST_TURN = np.radians(110)  # in one push
ANGLE_COST = 55  # px a radian: about how far the block's mass lies from its centre
FIRST_PUSHES = 60  # those that are tried with every second one
TRAVEL_COST = 0.02  # px of error that is worth a px of pushing
ORBIT_COST = 0.004


class Spots(NamedTuple):
    """Places on the outline, in the block's frame."""

    point: np.ndarray  # (S, 2)
    inwards: np.ndarray  # (S, 2)


class Push(NamedTuple):
    point: np.ndarray
    inwards: np.ndarray
    target: np.ndarray  # the pose at which to let go


def _spots() -> Spots:
    points, normals = [], []
    for start, end in zip(OUTLINE, np.roll(OUTLINE, -1, axis=0), strict=True):
        length = np.linalg.norm(end - start)
        along = (end - start) / length
        count = round((length - 2 * CORNER_MARGIN) / SPOT_SPACING) // 2 * 2 + 1
        for distance in np.linspace(CORNER_MARGIN, length - CORNER_MARGIN, count):
            points.append(start + distance * along)
            normals.append([-along[1], along[0]])
    point, inwards = np.array(points), np.array(normals)
    # In a hollow corner, the pusher would meet the other edge first.
    room = shapely.distance(shapely.Polygon(OUTLINE), shapely.points(point - STAND_OFF * inwards))
    fits = room > PUSHER_RADIUS + 5
    return Spots(point[fits], inwards[fits])


SPOTS = _spots()


def error(pose: np.ndarray, target: np.ndarray = GOAL) -> np.ndarray:
    """About how far the block's points are from their places (px)."""
    shift = place(CENTRE, pose) - place(CENTRE, target)
    angle = ANGLE_COST * wrap(pose[..., 2] - target[..., 2])
    return np.sqrt(np.square(shift).sum(axis=-1) + angle**2)


def arcs(point: np.ndarray, inwards: np.ndarray, travel: np.ndarray, inertia: float) -> np.ndarray:
    """(..., 3): where pushes leave the block, in its frame before them. `inertia` is over mass."""
    lever = cross(point - CENTRE, inwards)
    slide = travel / (1 + lever**2 / inertia)
    angle = slide * lever / inertia
    chord = turn(inwards, angle / 2) * (slide * np.sinc(angle / (2 * np.pi)))[..., None]
    return np.concatenate([CENTRE + chord - turn(CENTRE, angle), angle[..., None]], axis=-1)


def follow(pose: np.ndarray, motion: np.ndarray) -> np.ndarray:
    angle = pose[..., 2:] + motion[..., 2:]
    return np.concatenate([place(motion[..., :2], pose), angle], axis=-1)


class Planner:
    def __init__(self, inertia: float) -> None:
        motions = arcs(SPOTS.point[:, None], SPOTS.inwards[:, None], LENGTHS, inertia)
        self.spot, length = np.nonzero(abs(motions[..., 2]) < LARGEST_TURN)
        self.motions, self.travel = motions[self.spot, length], LENGTHS[length]
        self.start = (SPOTS.point - STAND_OFF * SPOTS.inwards)[self.spot]

    def choose(self, pusher: np.ndarray, pose: np.ndarray) -> Push:
        """The first of the best two pushes. It must bring the block nearer to the goal itself."""
        after, cost = self._options(pusher, pose)
        best_of_each = np.lexsort((cost, self.spot))[np.unique(self.spot, return_index=True)[1]]
        first = best_of_each[np.argsort(cost[best_of_each])[:FIRST_PUSHES]]
        first = np.unique(np.clip(first[:, None] + [-2, 0, 1], 0, len(cost) - 1))
        left = error(after[first])
        totals = [
            min(now, self._options(place(self.start[one], after[one]), after[one])[1].min() + 1)
            for one, now in zip(first, left, strict=True)
        ]
        best = first[np.argmin(totals + cost[first] - 0.85 * left)]
        return Push(SPOTS.point[self.spot[best]], SPOTS.inwards[self.spot[best]], after[best])

    def _options(self, pusher: np.ndarray, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        after, start = follow(pose, self.motions), place(self.start, pose)
        outside = (abs(start - ARENA / 2) > ARENA / 2 + STAND_OFF - PUSHER_RADIUS).any(axis=-1)
        effort = TRAVEL_COST * self.travel + ORBIT_COST * np.linalg.norm(start - pusher, axis=-1)
        return after, error(after) + effort + 1000 * outside
