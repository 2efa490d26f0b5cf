"""The frames that one camera is fitted on, and the contours that should lie on their edges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from invar.eval.sysid.pose.contours import Contours, find_contours
from invar.eval.sysid.pose.pinhole import Pinhole
from invar.eval.sysid.pose.refine import EdgeAlignment, agreement
from invar.eval.sysid.pose.rendering import PinholeRenderer
from invar.eval.sysid.pose.trajectory import Trajectory
from invar.metrics.outlines import edge_field

# Edges that every frame shares are mostly clutter. A robot's base is among them, so some is kept.
STATIC_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class Observations:
    """Real frames, with the means to render the states that they show.

    Attributes:
        rows: Each frame's row in `trajectory`.
        edges: (frames, H, W) complex, as `edge_field` gives them.
    """

    renderer: PinholeRenderer
    trajectory: Trajectory
    rows: np.ndarray
    edges: np.ndarray

    @classmethod
    def from_frames(
        cls, renderer: PinholeRenderer, trajectory: Trajectory, rows: np.ndarray, frames: np.ndarray
    ) -> "Observations":
        edges = np.stack([edge_field(frame) for frame in frames])
        # What stays still before a wrist camera is the gripper, and not the background.
        if renderer.is_fixed:
            edges -= (1 - STATIC_WEIGHT) * edges.mean(axis=0)
        return cls(renderer, trajectory, rows, edges)

    def subset(self, count: int) -> "Observations":
        """At most `count` frames: the slowest of each stretch, which a wrong lag harms least."""
        state = self.trajectory.state
        speeds = np.array([np.linalg.norm(state(row, 1) - state(row, -1)) for row in self.rows])
        stretches = np.array_split(np.arange(len(speeds)), min(count, len(speeds)))
        chosen = [stretch[speeds[stretch].argmin()] for stretch in stretches]
        return replace(self, rows=self.rows[chosen], edges=self.edges[chosen])

    def contours(self, camera: Pinhole, lag: float) -> Contours:
        states = (self.trajectory.state(row, lag) for row in self.rows)
        images = (self.renderer.depth_image(state, camera) for state in states)
        return Contours.join([find_contours(image, index) for index, image in enumerate(images)])

    def at_lags(self, contours: Contours, lag: float, others: Sequence[float]) -> list[Contours]:
        """The contours that were rendered at `lag`, carried by their bodies to other lags."""
        mount = self.renderer.mount
        poses = self.trajectory.body_poses(self.rows, lag, mount)
        local = poses.to_bodies(contours.frame, contours.body, contours.points)
        moved = []
        for other in others:
            poses = self.trajectory.body_poses(self.rows, other, mount)
            points = poses.from_bodies(contours.frame, contours.body, local)
            moved.append(replace(contours, points=points))
        return moved

    def flow(self, camera: Pinhole, contours: Contours, lag: float) -> np.ndarray:
        """(N, 2): how many pixels each point moves for each frame of lag."""
        step = 0.25
        before, after = self.at_lags(contours, lag, [lag - step, lag + step])
        return (camera.project(after.points) - camera.project(before.points)) / (2 * step)

    def alignment(
        self, camera: Pinhole, contours: Contours, flow: np.ndarray | None = None
    ) -> EdgeAlignment:
        flow = np.zeros((len(contours), 2)) if flow is None else flow
        return EdgeAlignment(camera, contours, self.edges, flow)

    def score(self, camera: Pinhole, contours: Contours) -> float:
        """Agreement with the edges, scaled so that chance does not favor many points or few."""
        pixels = camera.project(contours.points)
        values = agreement(self.edges, contours, pixels, np.array([-1.0, 0.0, 1.0]))
        visible = camera.contains(pixels).sum()
        return float((values @ [0.25, 0.5, 0.25]).sum() / np.sqrt(max(visible, 1)))
