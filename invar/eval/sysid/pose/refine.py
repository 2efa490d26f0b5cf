"""The fine stage: sliding contour points along their normals onto oriented image edges.

Each point samples its frame's edges once along its normal. With the projection linearized, the
objective is then a sum of table look-ups, which is cheap enough to bootstrap.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, optimize

from invar.eval.sysid.pose.contours import Contours
from invar.eval.sysid.pose.pinhole import MIN_DEPTH, Pinhole

RADIUS_PX = 10  # on each side of a contour
# These are the parameters' indices in a change.
FOCAL = 6
LAG = 7
POSE = (0, 1, 2, 3, 4, 5)
RESAMPLES = 12
MODEL_ERROR_PX = 0.1
# A change of this size counts as a pixel, which keeps a step within reach of the linearization
# even where the data leave it open. Translations are shares of the contours' depth.
DAMPING = np.array([0.02, 0.02, 0.02, 0.02, 0.02, 0.02, 0.02, 0.5])


def agreement(
    edges: np.ndarray, contours: Contours, pixels: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """(N, offsets): how well the edges agree with each point, at offsets along its normal."""
    columns = pixels[:, :1] - 0.5 + contours.normals[:, :1] * offsets
    rows = pixels[:, 1:] - 0.5 + contours.normals[:, 1:] * offsets
    sampled = np.empty(rows.shape, np.complex64)
    for frame in np.unique(contours.frame):
        in_frame = contours.frame == frame
        sampled[in_frame] = ndimage.map_coordinates(
            edges[frame], [rows[in_frame], columns[in_frame]], order=1
        )
    return (sampled * contours.orientation[:, None]).real


class EdgeAlignment:
    """The alignment of contours with edges, as a function of a small change of camera and lag.

    A change has eight numbers: the seven of `Pinhole.moved`, and the lag.
    """

    def __init__(
        self, camera: Pinhole, contours: Contours, edges: np.ndarray, flow: np.ndarray
    ) -> None:
        """`flow` (N, 2) is how far each point moves in the image for each frame of lag."""
        pixels = camera.project(contours.points)
        self._frame = contours.frame
        self._profiles = agreement(edges, contours, pixels, np.arange(-RADIUS_PX, RADIUS_PX + 1.0))
        jacobian = np.dstack([camera.jacobian(contours.points), flow])
        self._slopes = np.einsum("ni,nij->nj", contours.normals, jacobian)
        self._damping = DAMPING.copy()
        self._damping[3:6] *= max(np.median(camera.depth(contours.points)), MIN_DEPTH)

    def solve(
        self, free: Sequence[int], blurs: Sequence[float], weights: np.ndarray | None = None
    ) -> np.ndarray:
        """The best change of the parameters `free`, from the widest blur (px) to the narrowest.

        `weights` has one weight for each frame.
        """
        point_weights = np.ones(len(self._frame)) if weights is None else weights[self._frame]
        point_weights = point_weights / max(point_weights.sum(), 1)
        slopes = self._slopes[:, free]
        metric = slopes.T @ slopes / len(slopes) + np.diag(self._damping[list(free)] ** -2.0)
        basis = np.linalg.inv(np.linalg.cholesky(metric)).T
        whitened = slopes @ basis
        solution = np.zeros(len(free))
        for blur in blurs:
            table = ndimage.gaussian_filter1d(self._profiles, blur, mode="constant")
            solution = optimize.minimize(
                _cost,
                solution,
                (table * point_weights[:, None] * blur**2 * 10, whitened),
                method="L-BFGS-B",
                jac=True,
                bounds=[(-RADIUS_PX / 2, RADIUS_PX / 2)] * len(free),
                options={"maxiter": 30, "gtol": 1e-3},
            ).x
        change = np.zeros(len(DAMPING))
        change[list(free)] = basis @ solution
        return change

    def standard_errors(
        self, free: Sequence[int], blurs: Sequence[float], rng: np.random.Generator
    ) -> np.ndarray:
        """Each parameter's standard error, which is 0 if it is not `free`.

        The bootstrap resamples frames, since the points of one frame err together. It cannot see
        an error that all frames share, as a wrong mesh causes, so `MODEL_ERROR_PX` is added.
        """
        frames = self._frame.max() + 1
        resamples = rng.multinomial(frames, np.full(frames, 1 / frames), RESAMPLES)
        solutions = [self.solve(free, blurs, weights) for weights in resamples]
        variances = np.var(solutions, axis=0, ddof=1)
        slopes = self._slopes[:, free]
        information = slopes.T @ slopes / len(slopes) + 1e-9 * np.eye(len(free))
        variances[list(free)] += MODEL_ERROR_PX**2 * np.diag(np.linalg.inv(information))
        return np.sqrt(variances)


def _cost(solution: np.ndarray, table: np.ndarray, slopes: np.ndarray) -> tuple[float, np.ndarray]:
    """The negated score and its gradient. A quadratic B-spline interpolates each row."""
    position = slopes @ solution + RADIUS_PX
    inside = (position > 0.5) & (position < 2 * RADIUS_PX - 0.5)
    position = position.clip(0.51, 2 * RADIUS_PX - 0.51)
    nearest = np.rint(position).astype(int)
    fraction = position - nearest
    cells = np.arange(len(table)) * table.shape[1] + nearest
    before, middle, after = (table.take(cells + offset) for offset in (-1, 0, 1))
    slope = (after - before) / 2
    curvature = before - 2 * middle + after
    value = middle + slope * fraction + curvature * (fraction**2 / 2 + 1 / 8)
    return -float(value.sum()), -((slope + curvature * fraction) * inside) @ slopes
