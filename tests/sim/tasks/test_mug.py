import mujoco
import numpy as np
import pytest

from invar.sim.envs.task_env import TaskEnv, run_expert
from invar.sim.robots.control import arm_controllers
from invar.sim.tasks.bodies import touching
from tests.helpers import real_data

GRIPPERS = [6, 13]
WRIST_ANGLES = [4, 11]
CLOSED = 0.002


@pytest.fixture
def env():
    real_data("MENAGERIE_ROOT", "aloha")
    return TaskEnv("aloha", "mug")


def succeeds_from_here(env):
    return any(env.step(env.data.ctrl.copy())[2] for _ in range(40))


def pose_mug(env, lean, height):
    joint = env.data.joint(env.scene.model.body(env.task.mug).jntadr[0])
    joint.qpos[2:] = (height, np.cos(lean / 2), np.sin(lean / 2), 0, 0)
    joint.qvel[:] = 0
    mujoco.mj_forward(env.scene.model, env.data)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_expert_succeeds_and_enters_the_mug_clear_of_the_wrist_singularity(env, seed):
    episode = run_expert(env, seed)
    assert episode.success
    entering = episode.actions[:, GRIPPERS].min(axis=1).argmin() + np.arange(20, 40)
    assert episode.actions[entering][:, WRIST_ANGLES].max() < -0.2


@pytest.mark.parametrize("seed", range(4))
def test_the_mug_stays_on_its_side_if_left_alone(env, seed):
    env.reset(seed=seed)
    assert not succeeds_from_here(env)
    assert abs(env.data.body(env.task.mug).xmat[8]) < 0.1


def test_dropping_the_mug_fails(env):
    env.reset(seed=0)
    mug = env.data.body(env.task.mug)
    for action in env.expert():
        env.step(action)
        if mug.xmat[8] > 0.9 and mug.xpos[2] > 0.065:  # A fall of up to 5 cm is allowed.
            break
    assert not env.is_lost
    env.data.ctrl[GRIPPERS] = CLOSED  # The fingers hold it from inside.
    assert not succeeds_from_here(env)
    assert env.is_lost


def test_a_mug_held_upright_on_the_table_does_not_count(env):
    env.reset(seed=0)
    mug = env.data.body(env.task.mug)
    for action in env.expert():
        if mug.xmat[8] > 0.9 and (action[GRIPPERS] < env.data.ctrl[GRIPPERS]).any():
            break
        env.step(action)
    arm = arm_controllers(env.robot, env.data)[env.task._arm]
    for action in arm.move(arm.pose.translation() - (0, 0, mug.xpos[2] + 0.01)):
        env.step(action)
    assert not succeeds_from_here(env)
    assert "table" in touching(env.data, env.task.mug)
    assert mug.xmat[8] > 0.99


@pytest.mark.parametrize(
    ("lean", "height", "success"), [(0, -1e-4, True), (0, 0.03, False), (0.3, 0, False)]
)
def test_only_a_mug_flat_on_the_table_counts(env, lean, height, success):
    env.reset(seed=0)
    pose_mug(env, lean, height)
    assert env.task.solved(env.data) == success


def test_upside_down_fails(env):
    env.reset(seed=0)
    pose_mug(env, np.pi, env.task._height)
    assert not succeeds_from_here(env)
    assert env.data.body(env.task.mug).xmat[8] < -0.99
