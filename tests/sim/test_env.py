"""What holds for every robot at every task."""

import sys

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import invar
from invar.config import load, recipes
from invar.generate import RenderConfig
from invar.sim.envs.task_env import run_expert
from invar.sim.objects.household import KINDS
from invar.sim.render import camera
from invar.sim.robots import ROBOTS, manipulators
from invar.sim.tasks import TASKS
from tests import helpers

MARKS = {robot: () if robot == "builtin" else pytest.mark.slow for robot in ROBOTS}
# These share all their code, so each tries one task here. robots/test_manipulators.py has the rest.
ONE_TASK = {
    "panda": "pick_place",
    "panda_robotiq": "grasp",
    "kinova3": "sweep",
    "sawyer": "stack",
    "kinova3_bare": "play",
}
MANIPULATORS = {robot.name for robot in manipulators.ROBOTS}
ROBOT_TASKS = [
    pytest.param(robot, name, marks=MARKS[robot])
    for name, task in TASKS.items()
    for robot in task.ROBOTS
    if robot not in MANIPULATORS or ONE_TASK.get(robot) == name
]
OTHER_ROBOTS = [robot for robot in ROBOTS if robot not in MANIPULATORS]


def make(robot, task, **options):
    if robot not in ("builtin", *MANIPULATORS):
        helpers.real_data("MENAGERIE_ROOT", "aloha")
    return invar.make_env(robot, task, **options)


def kinds_in(env, seeds):
    found = set()
    for seed in range(seeds):
        env.reset(seed=seed)
        found |= {part.name.rpartition("_")[0] for part in env.scene.parts if part.role == "object"}
    return found - {""}  # A part without a number has no kind.


@pytest.mark.filterwarnings("ignore:.*WARN")  # advice on unbounded and unnormalised spaces
@pytest.mark.parametrize(
    "robot", [pytest.param(robot, marks=MARKS[robot]) for robot in OTHER_ROBOTS]
)
def test_a_robot_is_a_gymnasium_environment_with_outside_and_wrist_cameras(robot):
    env = make(robot, "play", render_mode="rgb_array", size=(48, 64))
    check_env(env)
    assert env.render().shape == (48, 64, 3)
    names = camera.names(env.scene.model)
    assert "front" in names
    assert sum("wrist" in name for name in names) == len(env.robot.arms)
    env.close()


@pytest.mark.parametrize(("robot", "task"), ROBOT_TASKS)
def test_an_expert_acts_through_its_controls_alone(robot, task):
    env = make(robot, task)
    states, actions, success = run_expert(env, seed=2)
    assert success == TASKS[task].HAS_GOAL
    assert not np.any(env.scene.model.eq_type == mujoco.mjtEq.mjEQ_WELD)
    assert not env.data.warning.number.any()

    env.reset(seed=2)  # with no expert present, its actions give the very same episode
    solved = []
    for state, action in zip(states, actions, strict=True):
        np.testing.assert_array_equal(env.data.qpos, state)
        solved.append(env.step(action)[2])
    assert solved == [False] * (len(solved) - 1) + [success]


def test_success_must_hold_for_a_second():
    env = make("builtin", "play")
    env.reset(seed=0)
    answers = iter([True] * 19 + [False] + [True] * 20)
    env.task.solved = lambda _: next(answers)
    rewards = [env.step(env.data.ctrl.copy())[1] for _ in range(40)]
    assert rewards == [0] * 39 + [1]


@pytest.mark.slow
def test_the_unseen_robot_and_the_transfer_tasks_and_objects_are_in_no_recipe():
    mixes = [entry for name in recipes() for entry in load(RenderConfig, "render", name).mix]
    shipped = {(entry.robot, task) for entry in mixes for task in entry.tasks}
    assert {robot for robot, _ in shipped} == set(ROBOTS) - {"so101"}
    transfer = {name for name, task in TASKS.items() if task.FOR_TRANSFER}
    assert transfer == {"pour", "bottles", "mug", "grasp_unseen", "red_one"}
    assert not transfer & {task for _, task in shipped}

    general = {kind.__name__ for kinds in KINDS.values() for kind in kinds}
    reserved = set().union(*(kinds_in(make(TASKS[t].ROBOTS[0], t), 4) for t in transfer)) - general
    assert {"mug", "cup", "bowl", "bottle", "open_bin", "bead", "colored_peg"} <= reserved
    for robot, task in shipped:
        seen = kinds_in(make(robot, task), 2)
        assert not seen & reserved
        assert not seen & {kind.__name__ for kind in KINDS["val"] + KINDS["test"]}


@pytest.mark.parametrize(
    ("robot", "task", "message"),
    [("alhoa", "play", "Did you mean 'aloha'"), ("builtin", "pour", "Its tasks are: play, lift")],
)
def test_a_wrong_name_lists_the_choices(robot, task, message):
    with pytest.raises(invar.InvarError, match=message):
        invar.make_env(robot, task)


def test_misuse_is_explained():
    for options, message in [({"render_mode": "human"}, "rgb_array"), ({"size": 64}, "height")]:
        with pytest.raises(invar.InvarError, match=message):
            make("builtin", "play", **options)
    with pytest.raises(invar.InvarError, match="reset"):
        make("builtin", "play").step(np.zeros(7))


@pytest.mark.slow
def test_a_missing_menagerie_model_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("MENAGERIE_ROOT", str(tmp_path))
    flags = "--config", helpers.TINY, "--out", tmp_path / "out", "--mix", "[{robot: aloha}]"
    output = helpers.cli_refuses("render", *flags, "--workers", 1)
    assert "set MENAGERIE_ROOT" in output


@pytest.mark.slow
def test_a_new_process_can_render_and_then_use_torch():
    code = (
        "import os; del os.environ['MUJOCO_GL']; import mujoco, invar\n"
        "env = invar.make_env('builtin', 'play', render_mode='rgb_array'); env.reset(seed=0)\n"
        "frame = env.render(); env.close()\n"
        "print(tuple(invar.load('random:test_vit')(frame).patches.shape))"
    )
    assert helpers.invar("-c", code, program=sys.executable).strip() == "(16, 16, 64)"
