"""Fitting one camera: a search over poses, then refinement with the focal length and the lag."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from invar.pose.contours import Contours
from invar.pose.observations import Observations
from invar.pose.pinhole import Pinhole
from invar.pose.refine import FOCAL, LAG, POSE
from invar.pose.search import Spread, search

SEARCH_FRAMES = 16
SEARCH_ROUNDS = 5
CANDIDATES = 4
WIDER_VIEW = 0.7  # of the focal length. A camera that is off may miss what the real one sees.
SAME_PX = 3.0
DISTINCT_PX = 8.0
MIN_POINTS = 100
COARSE = (3.0, 1.5)  # px of blur
FINE = (1.5, 0.8)
MAX_ERRORS = {FOCAL: 0.03, LAG: 0.5}  # standard errors, as a share and in frames
SIGNIFICANT = 3  # standard errors


@dataclass(frozen=True, eq=False)
class Estimate:
    """A camera, and how many frames its video runs behind the states."""

    camera: Pinhole
    lag: float


@dataclass(frozen=True, eq=False)
class Fit:
    """The outcome of fitting one camera, which may still be wrong.

    Attributes:
        free: The parameters that were fitted, as `EdgeAlignment` numbers them.
        errors: The standard error of each parameter.
        rival: The score of the best distinct camera that the search met, as a share of this one's.
    """

    estimate: Estimate
    free: Sequence[int]
    errors: np.ndarray
    rival: float


@dataclass(frozen=True, eq=False)
class _Candidate:
    estimate: Estimate
    score: float
    points: np.ndarray

    def distance(self, other: Estimate) -> float:
        return self.estimate.camera.distance(other.camera, self.points)


def fit_camera(
    observations: Observations,
    start: Estimate,
    free: Sequence[int],
    max_lag: int,
    rng: np.random.Generator,
) -> Fit | None:
    """None if the camera sees nothing. What the data do not identify keeps its value in `start`."""
    lags = range(-max_lag, max_lag + 1) if LAG in free else ()
    sample = observations.subset(SEARCH_FRAMES)
    if POSE[0] in free:
        candidates = _search(sample, start, FOCAL in free, lags, rng)
    else:
        candidates = _polish(sample, [start], (), lags)
    if not candidates:
        return None
    best = candidates[0]
    rivals = [other.score for other in candidates if best.distance(other.estimate) > DISTINCT_PX]
    rival = max(rivals, default=0.0) / max(best.score, 1e-9)

    estimate = best.estimate
    while free:
        refined = _refine(observations, estimate, free, rng)
        if refined is None:
            return None
        estimate, errors = refined
        unidentified = _unidentified(start, estimate, errors)
        if not unidentified:
            return Fit(estimate, free, errors, rival)
        free = [name for name in free if name not in unidentified]
        if FOCAL in unidentified:
            camera = _with_focal(estimate.camera, start.camera.focal, best.points)
            estimate = replace(estimate, camera=camera)
        if LAG in unidentified:
            estimate = replace(estimate, lag=start.lag)
    return Fit(start, (), np.zeros(LAG + 1), rival)


def _search(
    observations: Observations,
    start: Estimate,
    fit_focal: bool,
    lags: Sequence[int],
    rng: np.random.Generator,
) -> list[_Candidate]:
    """Search again around the best camera so far, until two rounds agree. The best comes first."""
    free = (*POSE, FOCAL) if fit_focal else POSE
    candidates: list[_Candidate] = []
    centre = start
    for _ in range(SEARCH_ROUNDS):
        wider = replace(centre.camera, focal=WIDER_VIEW * centre.camera.focal)
        contours = observations.contours(wider, centre.lag)
        if len(contours) < MIN_POINTS:
            break
        depth = float(np.median(wider.depth(contours.points)))
        spread = Spread(np.radians(7), min(0.15 * depth, 0.1), 0.06 if fit_focal else 0)
        cameras = search(centre.camera, contours, observations.edges, spread, CANDIDATES, rng)
        found = _polish(observations, [Estimate(c, centre.lag) for c in cameras], free, lags)
        agrees = bool(candidates and found) and found[0].distance(centre) < SAME_PX
        candidates = sorted(candidates + found, key=lambda candidate: -candidate.score)
        if agrees or not candidates:
            break
        centre = candidates[0].estimate
    return candidates


def _polish(
    observations: Observations,
    estimates: Sequence[Estimate],
    free: Sequence[int],
    lags: Sequence[int],
) -> list[_Candidate]:
    """Each estimate that sees anything, at its best whole lag and nearest optimum. Best first."""
    candidates = []
    for estimate in estimates:
        camera = estimate.camera
        contours = observations.contours(camera, estimate.lag)
        if len(contours) < MIN_POINTS:
            continue
        camera = _align(observations, camera, contours, free)
        # The present lag comes first, so that it wins where the robot does not move.
        choices = [estimate.lag, *lags]
        retimed = observations.retimed(contours, estimate.lag, choices)
        best = int(np.argmax([observations.score(camera, moved) for moved in retimed]))
        contours = retimed[best]
        camera = _align(observations, camera, contours, free)
        score = observations.score(camera, contours)
        candidates.append(_Candidate(Estimate(camera, choices[best]), score, contours.points))
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _align(
    observations: Observations, camera: Pinhole, contours: Contours, free: Sequence[int]
) -> Pinhole:
    for _ in range(2 if free else 0):
        camera = camera.moved(observations.alignment(camera, contours).solve(free, COARSE))
    return camera


def _refine(
    observations: Observations, estimate: Estimate, free: Sequence[int], rng: np.random.Generator
) -> tuple[Estimate, np.ndarray] | None:
    """The optimum on all the frames, and its standard errors. None if it leaves the view."""
    for blurs in (COARSE, FINE):
        camera = estimate.camera
        contours = observations.contours(camera, estimate.lag)
        if len(contours) < MIN_POINTS:
            return None
        flow = observations.flow(camera, contours, estimate.lag)
        alignment = observations.alignment(camera, contours, flow)
        change = alignment.solve(free, blurs)
        estimate = Estimate(camera.moved(change), estimate.lag + float(change[LAG]))
    return estimate, alignment.standard_errors(free, FINE, rng)


def _unidentified(start: Estimate, estimate: Estimate, errors: np.ndarray) -> list[int]:
    """The parameters that the data neither pin down nor show to be wrong in `start`."""
    changes = {
        FOCAL: np.log(estimate.camera.focal / start.camera.focal),
        LAG: estimate.lag - start.lag,
    }
    return [
        name
        for name, limit in MAX_ERRORS.items()
        if errors[name] > max(limit, abs(changes[name]) / SIGNIFICANT)
    ]


def _with_focal(camera: Pinhole, focal: float, points: np.ndarray) -> Pinhole:
    """Move along the optical axis, so that `points` keep their size at this focal length."""
    retreat = np.median(camera.depth(points)) * (focal / camera.focal - 1)
    return replace(camera, focal=focal, position=camera.position + retreat * camera.rotation[:, 2])
