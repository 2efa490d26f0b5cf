import mujoco
import pytest

from invar.sim.envs.task_env import TaskEnv, run_expert
from invar.sim.tasks.tabletop import Tabletop
from tests.helpers import real_data

GRIPPERS = [6, 13]
OPEN = 0.037


@pytest.fixture
def env():
    real_data("MENAGERIE_ROOT", "aloha")
    return TaskEnv("aloha", "bottles")


def put(env, name, position, quat=(1, 0, 0, 0)):
    joint = env.data.joint(env.scene.model.body(name).jntadr[0])
    joint.qpos[:] = (*position, *quat)
    joint.qvel[:] = 0
    mujoco.mj_forward(env.scene.model, env.data)


def succeeds_from_here(env):
    return any(env.step(env.data.ctrl.copy())[2] for _ in range(40))


@pytest.mark.parametrize("seed", [0, 1])
def test_the_expert_succeeds(env, seed):
    assert run_expert(env, seed).success


def test_standing_still_fails(env):
    env.reset(seed=0)
    assert not succeeds_from_here(env)


@pytest.mark.parametrize("arm", [0, 1])
def test_dropping_either_bottle_fails(env, arm):
    env.reset(seed=0)
    dropped = False
    for action in env.expert():
        dropped |= env.data.body(env.task.bottles[arm]).xpos[2] > 0.03
        if dropped:
            action[GRIPPERS[arm]] = OPEN
        assert not env.step(action)[2]
    assert dropped


def test_a_bottle_held_in_the_bin_does_not_count(env):
    env.reset(seed=0)
    for action in env.expert():
        env.step(action)
        if all(env.task._inside(env.data, name) for name in env.task.bottles):
            break
    assert not succeeds_from_here(env)
    assert all(env.task._inside(env.data, name) for name in env.task.bottles)


@pytest.mark.parametrize(("where", "success"), [("in", True), ("beside", False), ("on", False)])
def test_only_a_bottle_within_the_walls_counts(env, where, success, monkeypatch):
    monkeypatch.setattr(Tabletop, "scatter", lambda table, count: [])
    env.reset(seed=0)
    task = env.task
    (length, width) = env.task._half_floor
    put(env, task.bin, (0, 0, 0))
    put(env, task.bottles[0], (-length / 2, 0, 0.012))
    poses = {
        "in": [(length / 2, 0, 0.012)],
        "beside": [(length / 2, width + 0.04, 0)],
        "on": [(length / 2, width + 0.005, task._rim + 0.03), (0.5**0.5, 0.5**0.5, 0, 0)],
    }
    put(env, task.bottles[1], *poses[where])
    assert task._inside(env.data, task.bottles[1]) == success
    if where != "on":  # from there it may roll in
        assert succeeds_from_here(env) == success
