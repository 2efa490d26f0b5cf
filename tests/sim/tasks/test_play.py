from functools import cache

import numpy as np
import pytest

from invar.sim.envs.task_env import TaskEnv
from invar.sim.robots import ROBOTS
from invar.sim.robots.control import servo
from invar.sim.tasks.reach import shoulders, side
from tests.helpers import real_data

MODELS = {"aloha": "aloha", "so101": "robotstudio_so101", "g1": "unitree_g1"}


@cache
def play(robot, seed):
    """Each step's controls, and where its tools and objects are."""
    if robot in MODELS:
        real_data("MENAGERIE_ROOT", MODELS[robot])
    env = TaskEnv(robot, "play")
    env.reset(seed=seed)
    steps = []
    for action in env.expert():
        env.step(action)
        tools = np.array([env.data.site(arm.tool).xpos for arm in env.robot.arms])
        objects = np.array([env.data.body(name).xpos for name in env.task.objects])
        steps.append((action, tools, objects))
    return [np.array(series) for series in zip(*steps, strict=True)]


@pytest.mark.parametrize("robot", ["builtin", *MODELS])
@pytest.mark.slow
def test_play_moves_objects(robot):
    episodes = [play(robot, seed)[2] for seed in range(3)]
    assert sum(np.abs(objects[-1] - objects[0]).max() > 0.02 for objects in episodes) >= 2


@pytest.mark.parametrize("robot", ["aloha", "g1"])
@pytest.mark.slow
def test_two_arms_both_move_and_keep_apart(robot):
    for seed in range(3):
        _, tools, _ = play(robot, seed)
        assert (np.ptp(tools, axis=0).max(axis=1) > 0.05).all()
        assert np.linalg.norm(tools[:, 0] - tools[:, 1], axis=1).min() > 0.12
    centers = [side(ROBOTS[robot], index)[0] for index in (0, 1)]
    assert (np.sum(centers * shoulders(ROBOTS[robot]), axis=1) > 0).all()


def test_the_arm_never_whips_round():
    robot = ROBOTS["builtin"]
    servos = [servo(robot.model, joint) for joint in robot.arms[0].home]
    for seed in range(10):
        controls, _, _ = play("builtin", seed)
        assert np.abs(np.diff(controls[:, servos], axis=0)).max() < 0.4
