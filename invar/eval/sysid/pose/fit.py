"""Fitting one camera: a global search over its extrinsics, then local refinement.

The focal length and the lag are fitted too, where they are identifiable.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from invar.eval.sysid.pose.contours import Contours
from invar.eval.sysid.pose.observations import Observations
from invar.eval.sysid.pose.pinhole import Pinhole
from invar.eval.sysid.pose.refine import FOCAL, LAG, POSE
from invar.eval.sysid.pose.search import PosePrior, search

SEARCH_FRAMES = 16
SEARCH_ROUNDS = 3
CANDIDATES = 4
WIDER_VIEW = 0.7  # of the focal length. A camera that is off may miss what the real one sees.
MAX_ZOOM = 1.8  # Beyond this factor on the focal length, a fit has run away.
MAX_STEPS = 4
CONVERGED_PX = 0.4
SAME_PX = 3.0
DISTINCT_PX = 8.0
MIN_POINTS = 100
COARSE_BLURS = (3.0, 1.5)  # px
FINE_BLURS = (1.5, 0.8)
MAX_ERRORS = {FOCAL: 0.03, LAG: 0.5}  # the standard errors that still count as identified
SIGNIFICANCE = 3  # standard errors


@dataclass(frozen=True, eq=False)
class CameraEstimate:
    """A camera, and how many frames its video runs behind the states."""

    camera: Pinhole
    lag: float


@dataclass(frozen=True)
class SearchAttempt:
    """The settings of one global search.

    Attributes:
        prior_scale: A factor on the standard deviations of the poses that it samples.
        lag_share: What it adds to the starting lag, as a share of the largest.
    """

    prior_scale: float
    lag_share: float


# Each is tried only if those before it have failed. Video is more often late than early.
ATTEMPTS = (SearchAttempt(1, 0), SearchAttempt(2, 0), SearchAttempt(1.2, 0.3))


@dataclass(frozen=True, eq=False)
class CameraFit:
    """The outcome of fitting one camera, which may still be wrong.

    Attributes:
        free: The parameters that were fitted, as `EdgeAlignment` numbers them.
        errors: The standard error of each parameter.
        ambiguity: The score of the best distinct camera in the search, as a share of this one's.
    """

    estimate: CameraEstimate
    free: Sequence[int]
    errors: np.ndarray
    ambiguity: float


@dataclass(frozen=True, eq=False)
class _Candidate:
    estimate: CameraEstimate
    score: float
    points: np.ndarray

    def distance(self, other: CameraEstimate) -> float:
        return self.estimate.camera.distance(other.camera, self.points)


def fit_camera(
    observations: Observations,
    start: CameraEstimate,
    free: Sequence[int],
    max_lag: int,
    attempt: SearchAttempt,
    rng: np.random.Generator,
) -> CameraFit | None:
    """Fit the parameters in `free`, or return None if nothing fits.

    A parameter that is not identifiable from the data keeps its value in `start`.
    """
    lags = range(-max_lag, max_lag + 1) if LAG in free else ()
    sample = observations.subset(SEARCH_FRAMES)
    if POSE[0] in free:
        first = replace(start, lag=start.lag + attempt.lag_share * max_lag) if lags else start
        # Two fingers fit almost any focal length, so the search must not follow them.
        fit_focal = FOCAL in free and observations.renderer.is_fixed
        candidates = _search(sample, first, fit_focal, lags, attempt.prior_scale, rng)
    else:
        candidates = _local_optima(sample, [start], (), lags)
    if not candidates:
        return None
    best = candidates[0]
    distinct_scores = [
        other.score for other in candidates if best.distance(other.estimate) > DISTINCT_PX
    ]
    ambiguity = max(distinct_scores, default=0.0) / max(best.score, 1e-9)

    estimate = best.estimate
    while free:
        result = _refine(observations, estimate, free, rng)
        if result is None:
            return None
        refined, errors = result
        unidentified = _unidentified(start, refined, errors, observations.renderer.is_fixed)
        if not unidentified:
            fit = CameraFit(refined, free, errors, ambiguity)
            return fit if _is_plausible(refined, start) else None
        free = [index for index in free if index not in unidentified]
        if FOCAL in unidentified:
            camera = _with_focal(estimate.camera, start.camera.focal, best.points)
            estimate = replace(estimate, camera=camera)
        if LAG in unidentified:
            estimate = replace(estimate, lag=start.lag)
    return CameraFit(start, (), np.zeros(LAG + 1), ambiguity)


def _search(
    observations: Observations,
    start: CameraEstimate,
    fit_focal: bool,
    lags: Sequence[int],
    prior_scale: float,
    rng: np.random.Generator,
) -> list[_Candidate]:
    """Search again around the best camera so far, until two rounds agree. The best comes first."""
    free = (*POSE, FOCAL) if fit_focal else POSE
    candidates: list[_Candidate] = []
    center = start
    for _ in range(SEARCH_ROUNDS):
        # A wider view from a wrist adds only the near side of the hand, which misleads.
        zoom = WIDER_VIEW if observations.renderer.is_fixed and not candidates else 1
        wider = replace(center.camera, focal=zoom * center.camera.focal)
        contours = observations.contours(wider, center.lag)
        if len(contours) < MIN_POINTS:
            break
        depth = float(np.median(wider.depth(contours.points)))
        prior = PosePrior(
            rotation=prior_scale * np.radians(7),
            translation=prior_scale * min(0.15 * depth, 0.1),
            log_focal=prior_scale * 0.08 if fit_focal else 0,
        )
        cameras = search(center.camera, contours, observations.edges, prior, CANDIDATES, rng)
        found = _local_optima(
            observations, [CameraEstimate(c, center.lag) for c in cameras], free, lags
        )
        found = [candidate for candidate in found if _is_plausible(candidate.estimate, start)]
        agrees = bool(candidates and found) and found[0].distance(center) < SAME_PX
        candidates = sorted(candidates + found, key=lambda candidate: -candidate.score)
        if agrees or not candidates:
            break
        center = candidates[0].estimate
    return candidates


def _local_optima(
    observations: Observations,
    estimates: Sequence[CameraEstimate],
    free: Sequence[int],
    lags: Sequence[int],
) -> list[_Candidate]:
    """Take each estimate that sees the robot to its best whole lag and nearest optimum.

    The best comes first.
    """
    candidates = []
    for estimate in estimates:
        camera = estimate.camera
        contours = observations.contours(camera, estimate.lag)
        if len(contours) < MIN_POINTS:
            continue
        camera = _align(observations, camera, contours, free)
        # The present lag comes first, so that it wins where the robot does not move.
        choices = [estimate.lag, *lags]
        retimed = observations.at_lags(contours, estimate.lag, choices)
        best = int(np.argmax([observations.score(camera, moved) for moved in retimed]))
        contours = retimed[best]
        camera = _align(observations, camera, contours, free)
        score = observations.score(camera, contours)
        candidates.append(_Candidate(CameraEstimate(camera, choices[best]), score, contours.points))
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _align(
    observations: Observations, camera: Pinhole, contours: Contours, free: Sequence[int]
) -> Pinhole:
    for _ in range(MAX_STEPS if free else 0):
        previous = camera
        camera = camera.moved(observations.alignment(camera, contours).solve(free, COARSE_BLURS))
        if camera.distance(previous, contours.points) < CONVERGED_PX:
            break
    return camera


def _refine(
    observations: Observations,
    estimate: CameraEstimate,
    free: Sequence[int],
    rng: np.random.Generator,
) -> tuple[CameraEstimate, np.ndarray] | None:
    """The optimum on all the frames, and its standard errors. None if it leaves the view."""
    for step in range(MAX_STEPS):
        camera = estimate.camera
        contours = observations.contours(camera, estimate.lag)
        if len(contours) < MIN_POINTS:
            return None
        flow = observations.flow(camera, contours, estimate.lag)
        alignment = observations.alignment(camera, contours, flow)
        change = alignment.solve(free, FINE_BLURS if step else COARSE_BLURS)
        estimate = CameraEstimate(camera.moved(change), estimate.lag + float(change[LAG]))
        if step and camera.distance(estimate.camera, contours.points) < CONVERGED_PX:
            break
    return estimate, alignment.standard_errors(free, FINE_BLURS, rng)


def _is_plausible(estimate: CameraEstimate, start: CameraEstimate) -> bool:
    return 1 / MAX_ZOOM < estimate.camera.focal / start.camera.focal < MAX_ZOOM


def _unidentified(
    start: CameraEstimate, estimate: CameraEstimate, errors: np.ndarray, is_fixed: bool
) -> list[int]:
    """The parameters that the data neither pin down nor show to be wrong in `start`."""
    # A wrist camera's focal length can drift far on the strength of two fingers.
    changes = {
        FOCAL: np.log(estimate.camera.focal / start.camera.focal) if is_fixed else 0,
        LAG: estimate.lag - start.lag,
    }
    return [
        index
        for index, limit in MAX_ERRORS.items()
        if errors[index] > max(limit, abs(changes[index]) / SIGNIFICANCE)
    ]


def _with_focal(camera: Pinhole, focal: float, points: np.ndarray) -> Pinhole:
    """Move along the optical axis, so that `points` keep their size at this focal length."""
    retreat = np.median(camera.depth(points)) * (focal / camera.focal - 1)
    return replace(camera, focal=focal, position=camera.position + retreat * camera.rotation[:, 2])
