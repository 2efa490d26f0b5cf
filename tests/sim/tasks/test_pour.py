import mujoco
import numpy as np
import pytest

from invar.sim.envs.task_env import TaskEnv, run_expert
from invar.sim.robots.control import arm_controllers
from tests.helpers import real_data


@pytest.fixture
def env():
    real_data("MENAGERIE_ROOT", "kuka_iiwa_14")
    real_data("MENAGERIE_ROOT", "wonik_allegro")
    return TaskEnv("allegro", "pour")


def put(env, body, position):
    start = env.scene.model.jnt_qposadr[env.scene.model.body(body).jntadr[0]]
    env.data.qpos[start : start + 3] = position
    mujoco.mj_forward(env.scene.model, env.data)


def pour(env, seed):
    env.reset(seed=seed)
    assert not env.task.solved(env.data)
    assert run_expert(env, seed).success


def test_the_expert_pours_the_beads(env):
    pour(env, 1)


def test_one_spilled_bead_is_allowed_but_neither_two_nor_a_dropped_cup(env):
    pour(env, 0)
    poured = env.data.qpos.copy()
    for bead, side, solved in zip(env.task.beads, (-1, 1), (True, False), strict=False):
        put(env, bead, env.data.body(env.task.bowl).xpos + np.array([0.13 * side, 0, 0.01]))
        assert env.task.solved(env.data) == solved

    env.data.qpos[:] = poured
    mujoco.mj_forward(env.scene.model, env.data)
    (arm,) = arm_controllers(env.robot, env.data)
    aside = arm.pose.translation() + np.array([0, -0.2, 0.05])
    for action in arm.move(aside, speed=0.5):
        env.step(action)
    assert env.task.solved(env.data)
    for motion in (arm.hand("flat"), arm.move(aside, arm.down()), arm.wait(1)):
        for action in motion:
            env.step(action)
    assert not env.task.solved(env.data)


def test_beads_in_the_cup_do_not_count_though_it_is_in_the_bowl(env):
    env.reset(seed=0)
    for action in env.expert():
        env.step(action)
        if env.data.body(env.task.cup).xpos[2] > 0.08:
            break
    assert not env.task.solved(env.data)
    put(env, env.task.bowl, env.data.body(env.task.cup).xpos - (0, 0, 0.015))
    assert not env.task.solved(env.data)
