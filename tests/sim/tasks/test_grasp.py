import numpy as np
import pytest

from invar.sim.envs.task_env import TaskEnv, run_expert
from invar.sim.objects.household import KINDS
from invar.sim.robots.control import arm_controllers
from invar.sim.tasks.bodies import touching
from invar.sim.tasks.grasp import Grasp, GraspUnseen, _bottom, in_hand
from tests.helpers import real_data


@pytest.fixture(autouse=True)
def models():
    real_data("MENAGERIE_ROOT", "kuka_iiwa_14")
    real_data("MENAGERIE_ROOT", "wonik_allegro")


@pytest.fixture
def lifted():
    env = TaskEnv("allegro", "grasp")
    assert run_expert(env, 0).success
    return env, arm_controllers(env.robot, env.data)[0]


def follow(env, *motions):
    for motion in motions:
        for action in motion:
            env.step(action)


@pytest.mark.parametrize(
    ("task", "split"),
    [("grasp", "train"), ("grasp", "val"), ("grasp", "test"), ("grasp_unseen", "train")],
)
def test_the_expert_lifts_the_object(task, split):
    env = TaskEnv("allegro", task, split)
    for seed in range(2):
        env.reset(seed=seed)
        assert not env.task.solved(env.data)
        assert run_expert(env, seed).success


def test_a_dropped_object_fails(lifted):
    env, arm = lifted
    follow(env, arm.hand("open"), arm.wait(0.5))
    assert not env.task.solved(env.data)


def test_an_object_held_too_low_fails(lifted):
    env, arm = lifted
    drop = _bottom(env.data, env.task.target) - 0.09
    follow(env, arm.move(arm.pose.translation() - (0, 0, drop)), arm.wait(0.5))
    assert in_hand(touching(env.data, env.task.target))
    assert _bottom(env.data, env.task.target) == pytest.approx(0.09, abs=0.005)
    assert not env.task.solved(env.data)


def test_an_object_in_mid_air_fails():
    env = TaskEnv("allegro", "grasp")
    env.reset(seed=0)
    env.data.qpos[-7:-4] = np.array([0.25, 0.3, 0.3])
    env.step(env.data.ctrl.copy())
    assert _bottom(env.data, env.task.target) > 0.2
    assert not env.task.solved(env.data)


def test_an_object_that_leans_on_something_else_is_not_in_hand():
    assert in_hand({"hand/ff_tip", "hand/th_tip"})
    assert not in_hand({"hand/ff_tip", "hand/th_tip", "link6"})


def test_targets_keep_to_their_splits():
    for split, kinds in KINDS.items():
        assert set(Grasp.TARGETS[split]) <= set(kinds)
        assert not set(GraspUnseen.TARGETS["train"]) & set(kinds)
