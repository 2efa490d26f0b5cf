import itertools

import numpy as np
import pytest

from invar.sim.envs.task_env import TaskEnv, run_expert
from invar.sim.objects.household import KINDS
from invar.sim.robots.control import arm_controllers
from invar.sim.tasks.bodies import at_rest, extent, touching
from invar.sim.tasks.pick_place import GRASPABLE, TARGET_FLOOR
from invar.sim.tasks.skills import lower, pick
from tests.helpers import real_data

MODELS = {"aloha": "aloha", "so101": "robotstudio_so101"}


def succeeds(env, *motions):
    return any(env.step(action)[2] for action in itertools.chain(*motions))


@pytest.mark.parametrize("robot", ["builtin", *MODELS])
@pytest.mark.parametrize("split", KINDS)
def test_the_expert_places_an_object_of_the_split(robot, split):
    if robot in MODELS:
        real_data("MENAGERIE_ROOT", MODELS[robot])
    env = TaskEnv(robot, "pick_place", split)
    # Seeds 0 and 3 both give the SO-101 a spool. With 0 its grasp is chaotic, and turns a change
    # in the last bit into millimetres. With 3 the spool ends in the same place regardless.
    for seed in (3, 1) if (robot, split) == ("so101", "val") else (0, 1):
        assert run_expert(env, seed).success
        assert env.task.item.rpartition("_")[0] in [kind.__name__ for kind in KINDS[split]]


def test_every_split_has_several_kinds_to_pick():
    assert all(len(GRASPABLE.keys() & kinds) >= 3 for kinds in KINDS.values())


def test_a_dropped_object_fails():
    env = TaskEnv("builtin", "pick_place")
    env.reset(seed=0)
    (arm,) = arm_controllers(env.robot, env.data)
    assert not succeeds(env, pick(arm, env.task.item))
    assert env.data.body(env.task.item).xpos[2] > 0.1
    assert not succeeds(env, arm.hand("open"), arm.wait(3))


def test_the_object_must_be_let_go():
    env = TaskEnv("builtin", "pick_place")
    env.reset(seed=0)
    (arm,) = arm_controllers(env.robot, env.data)
    item = env.task.item
    place = np.append(env.data.body(env.task.target).xpos[:2], TARGET_FLOOR - 0.004)
    assert not succeeds(env, pick(arm, item), lower(arm, item, place, arm.down()), arm.wait(2))
    assert env.task.target in touching(env.data, item)
    assert succeeds(env, arm.hand("open"), arm.wait(2))


@pytest.mark.parametrize(("share", "solved"), [(0, True), (0.8, False), (1.6, False)])
def test_the_edge_of_the_target_does_not_count(share, solved):
    env = TaskEnv("builtin", "pick_place")
    env.reset(seed=0)
    (arm,) = arm_controllers(env.robot, env.data)
    target = env.data.body(env.task.target)
    along = share * extent(env.data, env.task.target)[0] * target.xmat[::3]
    address = env.scene.model.body(env.task.item).jntadr[0]
    env.data.joint(address).qpos[:3] = target.xpos + along + (0, 0, 0.01)
    assert succeeds(env, arm.wait(3)) == solved
    assert at_rest(env.data, env.task.item)


def test_an_object_dropped_onto_the_target_fails():
    env = TaskEnv("builtin", "pick_place")
    env.reset(seed=0)
    (arm,) = arm_controllers(env.robot, env.data)
    item = env.task.item
    above = env.data.body(env.task.target).xpos + np.array([0, 0, 0.12])
    assert not succeeds(env, pick(arm, item), arm.move(above), arm.hand("open"), arm.wait(4))
    assert env.task.solved(env.data)
