import numpy as np
import pytest

from invar.sim.envs.task_env import TaskEnv, run_expert
from invar.sim.objects.household import KINDS
from invar.sim.robots.control import arm_controllers
from invar.sim.tasks.bodies import touching
from tests.helpers import real_data

GRIPPERS = [6, 13]
OPEN = 0.037


@pytest.fixture(autouse=True)
def aloha():
    real_data("MENAGERIE_ROOT", "aloha")


@pytest.fixture
def env():
    env = TaskEnv("aloha", "handover")
    env.reset(seed=0)
    return env


def succeeds(env, actions):
    return any(env.step(action)[2] for action in actions)


@pytest.mark.parametrize("split", KINDS)
def test_the_expert_passes_the_splits_own_objects_both_ways(split):
    env = TaskEnv("aloha", "handover", split)
    givers = set()
    for seed in range(4):
        assert run_expert(env, seed).success
        assert env.task.object.rpartition("_")[0] in [kind.__name__ for kind in KINDS[split]]
        givers.add(env.task.giver)
    assert givers == {0, 1}


def test_standing_still_fails(env):
    assert not succeeds(env, [env.data.ctrl.copy()] * 40)


def test_it_fails_if_the_receiver_never_closes(env):
    for action in env.expert():
        action[GRIPPERS[env.task.receiver]] = OPEN
        assert not env.step(action)[2]
    assert env.data.body(env.task.object).xpos[2] < 0.15


def test_holding_it_in_both_hands_does_not_count(env):
    for action in env.expert():
        env.step(action)
        if (action[GRIPPERS] < 0.003).all():
            break
    assert not succeeds(env, [action] * 40)
    assert len(touching(env.data, env.task.object)) == 4


def test_passing_it_by_way_of_the_table_does_not_count(env):
    task = env.task
    arms = arm_controllers(env.robot, env.data)
    giver = arms[task.giver]
    receiver = arms[task.receiver]
    home = giver.pose

    def by_way_of_the_table():
        yield from task._pick(env.data, giver)
        yield from giver.move(np.array([0, 0, 0.15]), giver.down(tilt=0.55), speed=0.5)
        yield from giver.move(np.array([0, 0, 0.025]), speed=0.5)
        yield from giver.hand("open")
        yield from giver.move(home.translation(), home.rotation())
        yield from task._pick(env.data, receiver)
        yield from receiver.wait(2)

    assert not succeeds(env, by_way_of_the_table())
    assert env.data.body(task.object).xpos[2] > 0.1
    assert len(touching(env.data, task.object)) == 2
