"""The arms whose models come from robosuite's files."""

import sys

import mujoco
import numpy as np
import pytest

import invar
from invar.sim.envs.adapters import robosuite
from invar.sim.envs.spec import has_robosuite
from invar.sim.envs.task_env import TaskEnv
from invar.sim.robots import ROBOTS, manipulators, robosuite_models
from invar.sim.robots.control import arm_controllers, go_home
from invar.sim.scene import Scene
from invar.sim.tasks.roam import free_space, roam
from invar.sim.tool_frames import joints_to_tool

pytestmark = pytest.mark.slow
# Between them, these have every arm, every gripper and a bare flange.
COVERING = ("panda", "ur5e", "kinova3_bare", "sawyer", "iiwa_bare", "jaco")


def at_home(robot):
    data = mujoco.MjData(robot.model)
    go_home(robot, robot.model, data)
    mujoco.mj_forward(robot.model, data)
    return data


@pytest.mark.parametrize("name", COVERING)
def test_at_rest_the_tool_points_down_and_the_wrist_camera_sees_it(name):
    robot = ROBOTS[name]
    data = at_home(robot)
    tool = data.site("tool")
    np.testing.assert_allclose(tool.xpos, (0, 0, 0.35), atol=0.12)
    np.testing.assert_allclose(tool.xmat.reshape(3, 3), np.diag([-1, 1, -1]), atol=0.06)
    lens = data.camera("wrist")
    x, y, z = (tool.xpos - (0, 0, 0.08) - lens.xpos) @ lens.xmat.reshape(3, 3)
    assert np.hypot(x, y) < -z * np.tan(np.radians(75 / 2))
    model = robot.model
    assert ((model.geom_group < 3) == (model.geom_contype == 0)).all()  # No hull is drawn.
    assert model.nu == len(robot.arms[0].home) + robot.arms[0].has_hand
    assert "robosuite" not in sys.modules or has_robosuite()


@pytest.mark.parametrize("name", COVERING)
def test_joints_to_tool_counts_the_joints_that_move_the_tool_but_not_the_part(name):
    robot = ROBOTS[name]
    scene = Scene(robot.spec.copy())
    model = scene.model
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)

    def movers(body):
        jacobian = np.zeros((6, model.nv))
        mujoco.mj_jacBody(model, data, jacobian[:3], jacobian[3:], body)
        return set(np.flatnonzero(jacobian.any(axis=0)))

    arm = movers(model.site("tool").bodyid[0])
    expected = {}
    for part, body in zip(scene.geom_part, model.geom_bodyid, strict=True):
        expected[part] = -1 if movers(body) - arm else len(arm - movers(body))
    assert joints_to_tool(scene) == expected
    assert set(expected.values()) == set(range(-robot.arms[0].has_hand, len(arm) + 1))


@pytest.mark.parametrize(
    ("name", "pads", "stroke"),
    [
        ("panda", ("finger1_pad", "finger2_pad"), 0.08),
        ("ur5e", ("left_fingertip", "right_fingertip"), 0.085),
    ],
)
def test_a_gripper_has_the_stroke_of_its_data_sheet_and_its_pads_stay_parallel(name, pads, stroke):
    robot = ROBOTS[name]
    data = at_home(robot)
    left, right = (data.geom(f"hand/{pad}_collision") for pad in pads)
    gaps = []
    for pose in ("open", "closed"):
        data.actuator("hand/gripper").ctrl = robot.arms[0].hand_poses[pose]["hand/gripper"]
        mujoco.mj_step(robot.model, data, 500)
        gaps.append(abs(left.xpos[1] - right.xpos[1]))
        assert left.xmat[8] == pytest.approx(-1, abs=0.002)
    assert gaps[0] - gaps[1] == pytest.approx(stroke, abs=0.003)


def test_roaming_goes_high_low_and_sideways_and_turns_the_tool_every_way():
    robot = ROBOTS["panda"]
    (arm,) = arm_controllers(robot, at_home(robot))
    rng = np.random.default_rng(0)
    poses = np.array([arm.pose.as_matrix() for _ in range(20) for _ in roam(rng, arm)])
    lowest, highest = poses[:, :3, 3].min(axis=0), poses[:, :3, 3].max(axis=0)
    assert 0 < lowest[2] < 0.2 < 0.75 < highest[2]
    assert lowest[1] < -0.4 < 0.4 < highest[1]
    pointing = poses[:, :3, 2]
    assert (pointing.min(axis=0) < -0.6).all()
    assert (pointing.max(axis=0) > 0.6).all()


def test_a_path_through_the_table_or_the_arm_itself_is_refused():
    space = free_space(ROBOTS["panda"], 0)
    home = space.home
    assert space.is_clear(home, home + np.array([1, -0.3, 0, 0.3, 0, 0, 0]))
    assert not space.is_clear(home, home + np.array([0, 1, 0, 0, 0, 0, 0]))
    folded = np.array([0, -1.2, 0, -3.05, 0, 0.3, 0.8])  # The hand is in the upper arm.
    assert not space.is_clear(folded, folded)


def test_the_servos_follow_a_roaming_arm_which_never_hits_the_table():
    env = TaskEnv("ur5e", "play")
    env.reset(seed=0)
    (arm,) = arm_controllers(env.robot, env.data)
    model = env.scene.model
    for action in roam(np.random.default_rng(0), arm):
        env.step(action)
        assert np.abs(env.data.qpos[:6] - action[:6]).max() < 0.3
        for first, second in model.geom_bodyid[env.data.contact.geom]:
            names = {model.body(first).name, model.body(second).name}
            assert not ("table" in names and names & env.robot.bodies)


def test_a_bare_flange_is_offered_no_task_that_needs_a_grasp():
    with pytest.raises(invar.InvarError, match=r"Its tasks are: play\.$"):
        invar.make_env("panda_bare", "stack")


def test_missing_files_are_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "robosuite", None)
    with pytest.raises(invar.InvarError, match="pip install --no-deps robosuite"):
        manipulators.build(manipulators.PANDA, None)


def test_the_files_alone_do_not_pass_for_the_simulator(monkeypatch):
    assert robosuite_models.find("robots/panda/robot.xml")
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(invar.InvarError, match="Run: pip install robosuite"):
        robosuite.make_task("Lift", {})


def test_every_borrowed_model_is_credited():
    assert [name for name, robot in ROBOTS.items() if not robot.credits] == ["builtin"]
