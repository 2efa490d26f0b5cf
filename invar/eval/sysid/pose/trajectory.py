"""Recorded states, interpolated in time, and the forward kinematics of every body."""

from dataclasses import dataclass

import mujoco
import numpy as np

from invar.data.real.tables import rows_by_episode


class Trajectory:
    """Recorded states that can be interpolated in time, within each episode.

    A lag is in frames. With a lag of 2, frame 10 shows the state of row 8.
    """

    def __init__(self, model: mujoco.MjModel, qpos: np.ndarray, episodes: np.ndarray) -> None:
        """`episodes` labels each row of `qpos`, and an episode's rows are consecutive."""
        self.model = model
        self.qpos = qpos
        self.first = np.empty(len(qpos), int)
        self.last = np.empty(len(qpos), int)
        for rows in rows_by_episode(episodes):
            self.first[rows] = rows[0]
            self.last[rows] = rows[-1]

    def __len__(self) -> int:
        return len(self.qpos)

    def state(self, row: int, lag: float = 0.0) -> np.ndarray:
        """The state `lag` frames before this row. It holds still beyond an episode's ends."""
        time = min(max(row - lag, self.first[row]), self.last[row])
        before = int(time)
        qpos = self.qpos[before].copy()
        if time > before:
            velocity = np.empty(self.model.nv)
            mujoco.mj_differentiatePos(self.model, velocity, 1.0, qpos, self.qpos[before + 1])
            mujoco.mj_integratePos(self.model, qpos, velocity, time - before)
        return qpos

    def delayed(self, lag: float) -> np.ndarray:
        """(rows, nq): the state that each frame of a video with this lag shows."""
        return np.stack([self.state(row, lag) for row in range(len(self))]) if lag else self.qpos

    def renumber(self, rows: np.ndarray, lag: float, shared_lag: float) -> dict[int, int]:
        """Map the frames of a video with `lag` to the nearest rows of `delayed(shared_lag)`.

        Frames that show a moment outside their episode's states are left out.
        """
        targets = rows - round(lag - shared_lag)
        first = self.first[rows]
        last = self.last[rows]
        is_logged = (rows - lag >= first - 0.5) & (rows - lag <= last + 0.5)
        kept = is_logged & (targets >= first) & (targets <= last)
        return dict(zip(rows[kept].tolist(), targets[kept].tolist(), strict=True))

    def spread_by_motion(self, rows: np.ndarray, count: int) -> np.ndarray:
        """At most `count` of `rows`, evenly along the path traveled, so that pauses get few."""
        if len(rows) <= count:
            return rows
        steps = np.linalg.norm(np.diff(self.qpos[rows], axis=0), axis=1)
        # The cap keeps a jump between episodes from taking many picks.
        steps = np.minimum(steps, np.quantile(steps, 0.9))
        travel = np.append(0, np.cumsum(steps + 0.1 * steps.mean() + 1e-9))
        picks = travel.searchsorted((np.arange(count) + 0.5) / count * travel[-1])
        return rows[np.unique(picks)]

    def body_poses(self, rows: np.ndarray, lag: float, mount: int) -> "BodyPoses":
        """Every body's pose at each of `rows`, in the frame of the body `mount`."""
        data = mujoco.MjData(self.model)
        positions = np.empty((len(rows), self.model.nbody, 3))
        rotations = np.empty((len(rows), self.model.nbody, 3, 3))
        for index, row in enumerate(rows):
            data.qpos[:] = self.state(row, lag)
            mujoco.mj_kinematics(self.model, data)
            in_world = data.xmat.reshape(-1, 3, 3)
            positions[index] = (data.xpos - data.xpos[mount]) @ in_world[mount]
            rotations[index] = in_world[mount].T @ in_world
        return BodyPoses(positions, rotations)


@dataclass(frozen=True, eq=False)
class BodyPoses:
    """Each body's position (frames, bodies, 3) and rotation (frames, bodies, 3, 3)."""

    positions: np.ndarray
    rotations: np.ndarray

    def to_bodies(self, frame: np.ndarray, body: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Each point in the frame of the body that carries it."""
        offsets = points - self.positions[frame, body]
        return np.einsum("nij,ni->nj", self.rotations[frame, body], offsets)

    def from_bodies(self, frame: np.ndarray, body: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The inverse of `to_bodies`."""
        turned = np.einsum("nij,nj->ni", self.rotations[frame, body], points)
        return turned + self.positions[frame, body]
