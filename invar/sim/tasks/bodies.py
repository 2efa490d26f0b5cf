"""Queries on a body's contacts and pose, for experts and success tests."""

import mujoco
import numpy as np

FALLING = 0.8  # m/s, which a body reaches after about 3 cm


def touching(data: mujoco.MjData, body: str) -> set[str]:
    """The names of the bodies that `body` is in contact with."""
    model = data.model
    pairs = model.geom_bodyid[data.contact.geom]  # (contacts, 2)
    own = pairs == model.body(body).id
    return {model.body(other).name for other in np.unique(pairs[own[:, ::-1]])}


def at_rest(data: mujoco.MjData, body: str) -> bool:
    velocity = data.qvel[data.model.body(body).dofadr[0] :][:6]
    return bool(np.linalg.norm(velocity[:3]) < 0.02 and np.linalg.norm(velocity[3:]) < 0.5)


def is_falling(data: mujoco.MjData, body: str) -> bool:
    return bool(data.qvel[data.model.body(body).dofadr[0] + 2] < -FALLING)


def rests_on(data: mujoco.MjData, name: str, support: str) -> bool:
    """Whether a body is still and touches only `support`, which stands on the table."""
    alone = touching(data, name) == {support}
    return alone and "table" in touching(data, support) and at_rest(data, name)


def extent(data: mujoco.MjData, name: str) -> np.ndarray:
    """How far a body reaches from its origin along its own x, y and z (m)."""
    body = data.body(name)
    geoms = data.model.geom_bodyid == body.id
    frame = body.xmat.reshape(3, 3)
    turns = frame.T @ data.geom_xmat[geoms].reshape(-1, 3, 3)
    centers, halves = data.model.geom_aabb[geoms].reshape(-1, 2, 3, 1).swapaxes(0, 1)
    reach = (turns @ centers + np.abs(turns) @ halves)[..., 0]
    return ((data.geom_xpos[geoms] - body.xpos) @ frame + reach).max(axis=0)


def yaw_of(body: mujoco.MjData) -> float:
    """The direction of a body's x axis (rad), along which objects are longest."""
    return float(np.arctan2(body.xmat[3], body.xmat[0]))
