"""Play with no goal: the hand hovers, shoves things, and picks them up and moves them."""

from collections.abc import Iterator

import mujoco
import numpy as np

from invar.sim.control import Controller
from invar.sim.robots import Robot
from invar.sim.scene import Scene

MOVES = 3
CLEAR_HEIGHT = 0.2  # m


def play(rng: np.random.Generator, scene: Scene, robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    """Simulate one episode. Returns each step's qpos, and the controls applied from it."""
    data = mujoco.MjData(scene.model)
    controller = Controller(scene.model, data, robot)
    objects = [body for body, role in enumerate(scene.body_roles) if role == "object"]
    for _ in controller.hand(closed=False):  # the objects settle meanwhile
        pass
    states, controls = [data.qpos.copy()], []
    for _ in range(MOVES):
        move = (_hover, _shove, _carry)[rng.choice(3, p=(0.25, 0.25, 0.5))]
        on_table = [body for body in objects if data.xipos[body, 2] > 0] or objects
        for _ in move(rng, controller, data.body(rng.choice(on_table))):
            controls.append(data.ctrl.copy())
            states.append(data.qpos.copy())
    return np.array(states[:-1]), np.array(controls)


def _anywhere(rng: np.random.Generator, robot: Robot, height: float) -> np.ndarray:
    return np.append(rng.uniform(-1, 1, 2) * robot.workspace, height)


def _within_reach(robot: Robot, point: np.ndarray) -> np.ndarray:
    limit = 1.2 * np.array(robot.workspace)
    return np.append(point[:2].clip(-limit, limit), max(point[2], 0.018))


def _above(point: np.ndarray) -> np.ndarray:
    return np.append(point[:2], CLEAR_HEIGHT)


def _hover(rng: np.random.Generator, arm: Controller, _: mujoco.MjData) -> Iterator[None]:
    for _ in range(2):
        position = _anywhere(rng, arm.robot, rng.uniform(0.16, 0.3))
        yield from arm.move(position, rng.uniform(-1.3, 1.3), rng.uniform(-0.2, 0.8))
    yield from arm.hand(closed=rng.random() < 0.5)


def _shove(rng: np.random.Generator, arm: Controller, target: mujoco.MjData) -> Iterator[None]:
    heading, yaw = rng.uniform(0, 2 * np.pi), rng.uniform(-1, 1)
    along = np.array([np.cos(heading), np.sin(heading), 0])
    start = _within_reach(arm.robot, target.xipos - 0.09 * along)
    end = _within_reach(arm.robot, target.xipos + 0.03 * along)
    yield from arm.hand(closed=True)
    for position in (_above(start), start, end, _above(end)):
        yield from arm.move(position, yaw)


def _carry(rng: np.random.Generator, arm: Controller, target: mujoco.MjData) -> Iterator[None]:
    grasp = _within_reach(arm.robot, target.xipos)
    # Objects are longest along their x, so the fingers close across it.
    yaw = (np.arctan2(target.xmat[3], target.xmat[0]) + np.pi / 2) % np.pi - np.pi / 2
    release = _anywhere(rng, arm.robot, grasp[2] + 0.03)
    yield from arm.hand(closed=False)
    for position in (_above(grasp), grasp):
        yield from arm.move(position, yaw)
    yield from arm.hand(closed=True)
    yield from arm.move(_above(grasp), yaw)
    yaw = rng.uniform(-1.3, 1.3)
    for position in (_above(release), release):
        yield from arm.move(position, yaw)
    yield from arm.hand(closed=False)
    yield from arm.move(_above(release), yaw)
