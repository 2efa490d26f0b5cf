"""Which edge to push, where, and how far.

The block stops as soon as it is let go, and the pusher has no friction. So a square push on one
spot carries the block along an arc, and two such pushes can be searched for outright.
"""

from typing import NamedTuple

import numpy as np
import shapely

from invar.sim.envs.pusht.tee import (
    ARENA,
    CENTER,
    GOAL,
    OUTLINE,
    PUSHER_RADIUS,
    cross,
    rotate,
    to_arena,
    wrap_angle,
)

CONTACT_SPACING = 4
CORNER_MARGIN = 6
STAND_OFF = 32  # An approach begins with the pusher's centre this far from the edge.
LENGTHS = np.geomspace(1.5, 260, 36)  # px of the pusher's travel
LARGEST_TURN = np.radians(110)  # in one push
ANGLE_COST = 55  # px/rad, which is about the block's radius of gyration
FIRST_PUSHES = 60  # This many first pushes are tried with every second push.
TRAVEL_COST = 0.02  # px of error that is worth a px of pushing
ORBIT_COST = 0.004


class ContactPoints(NamedTuple):
    """Contact points on the outline, with their inward normals, in the block's frame."""

    point: np.ndarray  # (S, 2)
    inwards: np.ndarray  # (S, 2)


class Push(NamedTuple):
    """One planned push: a contact point and direction in the block's frame, and when to stop."""

    point: np.ndarray
    inwards: np.ndarray
    target: np.ndarray  # The block's pose at which to let go.


def _contact_points() -> ContactPoints:
    points = []
    normals = []
    for start, end in zip(OUTLINE, np.roll(OUTLINE, -1, axis=0), strict=True):
        length = np.linalg.norm(end - start)
        along = (end - start) / length
        count = round((length - 2 * CORNER_MARGIN) / CONTACT_SPACING) // 2 * 2 + 1
        for distance in np.linspace(CORNER_MARGIN, length - CORNER_MARGIN, count):
            points.append(start + distance * along)
            normals.append([-along[1], along[0]])
    point = np.array(points)
    inwards = np.array(normals)
    # In a hollow corner, the pusher would meet the other edge first.
    room = shapely.distance(shapely.Polygon(OUTLINE), shapely.points(point - STAND_OFF * inwards))
    fits = room > PUSHER_RADIUS + 5
    return ContactPoints(point[fits], inwards[fits])


CONTACTS = _contact_points()


def pose_error(pose: np.ndarray, target: np.ndarray = GOAL) -> np.ndarray:
    """About how far the block's points are from their places (px)."""
    shift = to_arena(CENTER, pose) - to_arena(CENTER, target)
    angle = ANGLE_COST * wrap_angle(pose[..., 2] - target[..., 2])
    return np.sqrt(np.square(shift).sum(axis=-1) + angle**2)


def arcs(point: np.ndarray, inwards: np.ndarray, travel: np.ndarray, inertia: float) -> np.ndarray:
    """The block's pose (..., 3) after each push, in its frame before that push.

    `inertia` is the block's moment of inertia divided by its mass.
    """
    lever = cross(point - CENTER, inwards)
    slide = travel / (1 + lever**2 / inertia)
    angle = slide * lever / inertia
    chord = rotate(inwards, angle / 2) * (slide * np.sinc(angle / (2 * np.pi)))[..., None]
    return np.concatenate([CENTER + chord - rotate(CENTER, angle), angle[..., None]], axis=-1)


def compose(pose: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """The pose after `motion`, which is given in the block's own frame."""
    angle = pose[..., 2:] + motion[..., 2:]
    return np.concatenate([to_arena(motion[..., :2], pose), angle], axis=-1)


class Planner:
    """A two-step lookahead search over contact points and push lengths."""

    def __init__(self, inertia: float) -> None:
        motions = arcs(CONTACTS.point[:, None], CONTACTS.inwards[:, None], LENGTHS, inertia)
        self.contact, length = np.nonzero(abs(motions[..., 2]) < LARGEST_TURN)
        self.motions = motions[self.contact, length]
        self.travel = LENGTHS[length]
        self.start = (CONTACTS.point - STAND_OFF * CONTACTS.inwards)[self.contact]

    def choose(self, pusher: np.ndarray, pose: np.ndarray) -> Push:
        """The first push of the best sequence of two. It must make progress by itself, too."""
        after, cost = self._options(pusher, pose)
        _, group_starts = np.unique(self.contact, return_index=True)
        best_per_contact = np.lexsort((cost, self.contact))[group_starts]
        first = best_per_contact[np.argsort(cost[best_per_contact])[:FIRST_PUSHES]]
        first = np.unique(np.clip(first[:, None] + [-2, 0, 1], 0, len(cost) - 1))
        remaining = pose_error(after[first])
        totals = []
        for index, error in zip(first, remaining, strict=True):
            _, second_cost = self._options(to_arena(self.start[index], after[index]), after[index])
            totals.append(min(error, second_cost.min() + 1))
        best = first[np.argmin(totals + cost[first] - 0.85 * remaining)]
        contact = self.contact[best]
        return Push(CONTACTS.point[contact], CONTACTS.inwards[contact], after[best])

    def _options(self, pusher: np.ndarray, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pose that each candidate push leads to, and its cost."""
        after = compose(pose, self.motions)
        start = to_arena(self.start, pose)
        outside = (abs(start - ARENA / 2) > ARENA / 2 + STAND_OFF - PUSHER_RADIUS).any(axis=-1)
        effort = TRAVEL_COST * self.travel + ORBIT_COST * np.linalg.norm(start - pusher, axis=-1)
        return after, pose_error(after) + effort + 1000 * outside
