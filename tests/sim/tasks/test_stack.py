import itertools

import numpy as np
import pytest

from invar.sim.envs.task_env import TaskEnv, run_expert
from invar.sim.robots.control import arm_controllers
from invar.sim.tasks.bodies import extent, touching
from invar.sim.tasks.skills import lower, pick
from tests.helpers import real_data

MODELS = {"aloha": "aloha", "so101": "robotstudio_so101"}


def succeeds(env, *motions):
    return any(env.step(action)[2] for action in itertools.chain(*motions))


@pytest.fixture
def env():
    env = TaskEnv("builtin", "stack")
    env.reset(seed=0)
    return env


@pytest.mark.parametrize("robot", ["builtin", *MODELS])
def test_the_expert_stacks(robot):
    if robot in MODELS:
        real_data("MENAGERIE_ROOT", MODELS[robot])
    env = TaskEnv(robot, "stack")
    assert all(run_expert(env, seed).success for seed in (0, 1))


def test_a_dropped_block_fails(env):
    (arm,) = arm_controllers(env.robot, env.data)
    assert not succeeds(env, pick(arm, env.task.top))
    assert env.data.body(env.task.top).xpos[2] > 0.1
    assert not succeeds(env, arm.hand("open"), arm.wait(3))


def test_the_block_must_be_let_go(env):
    (arm,) = arm_controllers(env.robot, env.data)
    top = env.task.top
    base = env.task.base
    place = np.append(env.data.body(base).xpos[:2], extent(env.data, base)[2] - 0.004)
    assert not succeeds(env, pick(arm, top), lower(arm, top, place, arm.down()), arm.wait(2))
    assert base in touching(env.data, top)
    assert succeeds(env, arm.hand("open"), arm.wait(2))


def test_a_block_against_the_side_fails(env):
    (arm,) = arm_controllers(env.robot, env.data)
    top = env.task.top
    base = env.data.body(env.task.base)
    apart = extent(env.data, top)[0] + extent(env.data, base.name)[0] - 0.001
    joint = env.data.joint(env.scene.model.body(top).jntadr[0])
    joint.qpos[:] = *(base.xpos + apart * base.xmat[::3]), *base.xquat
    assert not succeeds(env, arm.wait(0.05))
    assert base.name in touching(env.data, top)
    assert not succeeds(env, arm.wait(2))
