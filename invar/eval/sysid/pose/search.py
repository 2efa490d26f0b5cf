"""The coarse stage: a search over camera poses, scored by part-based template matching.

The contours are cut into small parts, and each is correlated once with its frame's edges. A part
keeps its shape well enough under a change of camera, so a pose is scored with one look-up for each
part, and a hundred thousand poses take about a second.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from invar.eval.sysid.pose.contours import Contours
from invar.eval.sysid.pose.pinhole import MIN_DEPTH, Pinhole

PART_SIDE = 36  # px
MIN_PART_POINTS = 12
MAX_PARTS = 240
STRIDE = 2  # px between the cells of a score map
SAMPLES = 60_000
SURVIVORS = (600, 150, 40)  # in each round of hill climbing
STEP_PX = (5.0, 3.0, 1.5)
STEPS = 40
BATCH = 1000
DISTINCT_PX = 6.0


@dataclass(frozen=True)
class PosePrior:
    """The Gaussian that a search samples poses from, as a standard deviation for each axis."""

    rotation: float  # rad
    translation: float  # m
    log_focal: float


def search(
    camera: Pinhole,
    contours: Contours,
    edges: np.ndarray,
    prior: PosePrior,
    count: int,
    rng: np.random.Generator,
) -> list[Pinhole]:
    """Up to `count` distinct cameras that put the contours on `edges`, the best first."""
    parts = _PartScores(camera, contours, edges, rng)
    if not len(parts.centers):
        return []
    sigma = np.repeat([prior.rotation, prior.translation, prior.log_focal], [3, 3, 1])
    steps = rng.normal(size=(SAMPLES, 7)) * sigma
    scores = parts.score(steps)
    basis = _pixel_basis(camera, parts.centers, sigma)
    for survivors, step_px in zip(SURVIVORS, STEP_PX, strict=True):
        best = np.argsort(-scores)[:survivors]
        steps = steps[best]
        scores = scores[best]
        for _ in range(STEPS):
            trials = steps + rng.normal(size=steps.shape) @ basis.T * step_px / np.sqrt(7)
            trial_scores = parts.score(trials)
            better = (trial_scores > scores) & (np.abs(trials) <= 4 * sigma).all(axis=1)
            steps[better] = trials[better]
            scores[better] = trial_scores[better]

    cameras: list[Pinhole] = []
    for step in steps[np.argsort(-scores)]:
        candidate = camera.moved(step)
        visible = parts.centers[candidate.contains(candidate.project(parts.centers))]
        if len(visible) and all(candidate.distance(c, visible) > DISTINCT_PX for c in cameras):
            cameras.append(candidate)
    return cameras[:count]


def _pixel_basis(camera: Pinhole, points: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """(7, 7): uncorrelated steps that each move the points by about a pixel."""
    jacobian = camera.jacobian(points).reshape(-1, 7) * sigma
    # The identity bounds the steps along directions that the points do not constrain.
    values, vectors = np.linalg.eigh(jacobian.T @ jacobian / len(points) + 25 * np.eye(7))
    return sigma[:, None] * vectors / np.sqrt(values)


class _PartScores:
    """Pieces of contour, each with a map of its score when centerd on each cell of its frame."""

    def __init__(
        self, camera: Pinhole, contours: Contours, edges: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._camera = camera
        pixels = camera.project(contours.points)
        cells = np.column_stack([contours.frame, pixels // PART_SIDE])
        _, labels, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
        chosen = rng.permutation(np.flatnonzero(counts >= MIN_PART_POINTS))[:MAX_PARTS]

        coarse = ndimage.gaussian_filter(edges, 1.3, axes=(1, 2))[:, ::STRIDE, ::STRIDE]
        height, width = coarse.shape[1:]
        shape = [fft.next_fast_len(side + PART_SIDE // STRIDE) for side in (height, width)]
        spectra = fft.fft2(coarse, shape)
        orientation = contours.orientation
        self.centers = np.empty((len(chosen), 3))
        maps = np.empty((len(chosen), height, width), np.float32)
        for index, label in enumerate(chosen):
            members = np.flatnonzero(labels.ravel() == label)
            self.centers[index] = contours.points[members].mean(axis=0)
            center = camera.project(self.centers[index : index + 1])
            column, row = np.rint((center - pixels[members]) / STRIDE).astype(int).T
            template = np.zeros(shape, np.complex64)
            np.add.at(template, (row % shape[0], column % shape[1]), orientation[members])
            spectrum = spectra[contours.frame[members[0]]] * fft.fft2(template)
            maps[index] = fft.ifft2(spectrum).real[:height, :width]
        # Each part may slip by a cell. Centring removes the reward for merely being in view.
        maps = ndimage.maximum_filter(maps, (1, 3, 3))
        maps -= ndimage.uniform_filter(maps, (1, 25, 25))
        self._maps = np.pad(maps, ((0, 0), (1, 1), (1, 1)))

    def score(self, steps: np.ndarray) -> np.ndarray:
        """The score of the camera after each of the (N, 7) steps of `Pinhole.moved`."""
        batches = np.array_split(steps, -(-len(steps) // BATCH))
        return np.concatenate([self._score_batch(batch) for batch in batches])

    def _score_batch(self, steps: np.ndarray) -> np.ndarray:
        camera = self._camera
        count, height, width = self._maps.shape
        local = ((self.centers - camera.position) @ camera.rotation).T.astype(np.float32)
        inverses = Rotation.from_rotvec(-steps[:, :3]).as_matrix().astype(np.float32)
        moved = inverses @ (local - steps[:, 3:6, None].astype(np.float32))
        focal = (camera.focal / STRIDE * np.exp(steps[:, 6:])).astype(np.float32)
        scale = focal / np.maximum(-moved[:, 2], MIN_DEPTH)
        left, top = ((camera.principal - 0.5) / STRIDE + 1.5).tolist()
        columns = (left + moved[:, 0] * scale).clip(0, width - 1).astype(np.int32)
        rows = (top - moved[:, 1] * scale).clip(0, height - 1).astype(np.int32)
        cells = (np.arange(count, dtype=np.int32) * height + rows) * width + columns
        return self._maps.take(cells).sum(axis=1)
