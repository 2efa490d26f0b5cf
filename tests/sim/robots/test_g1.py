import numpy as np
import pytest

from invar.sim.envs.task_env import TaskEnv
from invar.sim.tasks.tabletop import TABLE_HEIGHT
from tests.helpers import real_data

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def env():
    real_data("MENAGERIE_ROOT", "unitree_g1")
    env = TaskEnv("g1", "play")
    env.reset(seed=0)
    return env


def test_all_of_it_counts_as_robot(env):
    assert set(env.scene.body_roles[1 : env.robot.model.nbody]) == {"robot"}


def test_it_stands_on_the_floor(env):
    geoms = env.scene.geoms("robot")
    sole = geoms[env.data.geom_xpos[geoms, 2].argmin()]
    lowest = env.data.geom_xpos[sole, 2] - env.scene.model.geom_rbound[sole]
    assert lowest == pytest.approx(-TABLE_HEIGHT, abs=0.003)


@pytest.mark.parametrize(
    ("camera", "side"),
    [("head", "left"), ("head", "right"), ("left_wrist", "left"), ("right_wrist", "right")],
)
def test_its_cameras_face_its_hands(env, camera, side):
    lens = env.data.camera(camera)
    x, y, z = (env.data.site(f"{side}_tool").xpos - lens.xpos) @ lens.xmat.reshape(3, 3)
    assert max(abs(x), abs(y)) < -z * np.tan(np.radians(env.scene.model.camera(camera).fovy[0] / 2))
