import numpy as np
import pytest

from invar.sim.envs.task_env import TaskEnv, run_expert
from invar.sim.robots.control import arm_controllers
from tests.helpers import real_data

MODELS = {"aloha": "aloha", "so101": "robotstudio_so101"}


@pytest.mark.parametrize("robot", ["builtin", *MODELS])
def test_the_expert_sweeps(robot):
    if robot in MODELS:
        real_data("MENAGERIE_ROOT", MODELS[robot])
    env = TaskEnv(robot, "sweep")
    assert all(run_expert(env, seed).success for seed in (0, 1))


def test_a_dropped_brush_fails():
    env = TaskEnv("builtin", "sweep")
    env.reset(seed=0)
    opened = env.data.ctrl[-1]
    dropped = False
    for action in env.expert():
        dropped |= env.data.body(env.task.brush).xpos[2] > 0.05
        assert not env.step(np.append(action[:-1], opened) if dropped else action)[2]
    assert dropped


@pytest.mark.parametrize(("share", "solved"), [(0.9, True), (1.1, False)])
def test_every_chip_must_be_within_the_tape(share, solved):
    env = TaskEnv("builtin", "sweep")
    env.reset(seed=0)
    (arm,) = arm_controllers(env.robot, env.data)
    task = env.task
    for name, offset in zip(task.chips, [(share, 0), (0, 0), (0, 0.6), (0, -0.6)], strict=False):
        joint = env.data.joint(env.scene.model.body(name).jntadr[0])
        joint.qpos[:2] = task.goal + task.half * np.array(offset)
    assert any(env.step(action)[2] for action in arm.wait(2)) == solved
