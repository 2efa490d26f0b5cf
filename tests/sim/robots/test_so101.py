import itertools

import numpy as np
import pytest

from invar.sim.envs.task_env import TaskEnv
from invar.sim.robots.control import arm_controllers
from invar.sim.tasks.play import across
from tests.helpers import real_data


@pytest.mark.parametrize("corner", list(itertools.product((-1, 1), repeat=2)))
@pytest.mark.slow
def test_five_joints_reach_each_corner_pointing_down_at_any_yaw(corner):
    real_data("MENAGERIE_ROOT", "robotstudio_so101")
    env = TaskEnv("so101", "play")
    env.reset(seed=0)
    env.data.qpos[env.robot.model.nq :: 7] += 1  # off the table, out of the way
    (arm,) = arm_controllers(env.robot, env.data)
    tool = env.data.site("tool")
    point = np.append(np.multiply(corner, env.robot.workspace), 0.015)
    for yaw in np.linspace(0, np.pi, 6):
        rotation = across(arm, point, yaw)
        for action in itertools.chain(
            arm.move(point, arm.down()), arm.move(point, rotation), arm.wait(0.3)
        ):
            env.step(action)
        assert tool.xpos == pytest.approx(point, abs=0.005)
        assert tool.xmat == pytest.approx(rotation.as_matrix().ravel(), abs=0.25)
