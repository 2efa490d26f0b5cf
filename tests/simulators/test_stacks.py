"""Real environments of Gymnasium, robosuite and dm_control, wherever they are installed."""

import json

import mujoco
import numpy as np
import pytest

import invar
from invar.errors import InvarError
from invar.sim.demo_scenes import load_stored_spec
from invar.sim.envs.adapters import adapter_for
from invar.sim.envs.external import ExternalEnv
from invar.sim.envs.registry import open_external
from invar.sim.envs.spec import EnvSpec
from tests.simulators.tools import MAKERS, SIDE, difference, require

pytestmark = pytest.mark.slow

MEAN_TOLERANCE = 4  # levels of 255
WRONG_LEVELS = 48
WRONG_SHARE = 0.01
SIZE = (SIDE, SIDE)


def actions(env, count):
    return np.random.default_rng(0).uniform(-0.5, 0.5, (count, *env.action_space.shape))


def whole_state(adapter):
    model, data = adapter.physics()
    kind = mujoco.mjtState.mjSTATE_INTEGRATION
    state = np.empty(mujoco.mj_stateSize(model, kind))
    mujoco.mj_getState(model, data, state, kind)
    return state.tobytes() + data.xpos.tobytes()


@pytest.mark.parametrize("name", MAKERS)
def test_the_clean_view_is_the_environments_own_render(name):
    env, own_render = MAKERS[name]()
    wrapped = invar.randomize(env, "clean", size=SIZE)
    for seed in (1, 2):  # The second reset moves goals and doors, or builds the model again.
        wrapped.reset(seed=seed)
        wrapped.step(actions(wrapped, 1)[0])
        ours = wrapped.render()
        theirs = own_render()
        assert difference(ours, theirs) < MEAN_TOLERANCE
        wrong = np.abs(ours.astype(int) - theirs).max(axis=-1) > WRONG_LEVELS
        assert wrong.mean() < WRONG_SHARE
    wrapped.close()


@pytest.mark.parametrize("name", ["fetch", "lift", "aloha", "reacher"])
def test_the_wrapper_changes_no_bit_of_a_trajectory(name):
    env, _ = MAKERS[name]()
    adapter = adapter_for(env)
    wrapped = invar.randomize(env, "all", size=(32, 32), resample="step", masks=True)
    trajectories = []
    for runner in (adapter.env, wrapped):
        runner.reset(seed=3)
        trajectories.append([whole_state(adapter)])
        for action in actions(runner, 3):
            observation, *_ = runner.step(action)
            trajectories[-1].append(whole_state(adapter))
    assert trajectories[0] == trajectories[1]
    assert len(set(trajectories[0])) == 4
    assert observation in wrapped.observation_space
    wrapped.close()


@pytest.mark.parametrize(
    ("name", "keys", "width", "hz", "horizon", "camera"),
    [
        ("fetch", ("qpos",), 15, 25, 50, "free"),
        (
            "door",
            ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos"),
            9,
            20,
            1000,
            "agentview",
        ),
        ("aloha", ("qpos",), 14, 50, 300, "top"),
    ],
)
def test_an_environment_is_read_and_its_seed_alone_decides_an_episode(
    name, keys, width, hz, horizon, camera
):
    def episode(env, seed):
        env.reset(seed=seed)
        for action in actions(env, 3):
            observation, _, success, truncated, _ = env.step(action)
            assert (success, truncated) == (False, False)
        assert env.proprioception(observation).shape == (width,)
        return env.data.geom_xpos.tobytes() + env.data.site_xpos.tobytes()

    used, fresh = (ExternalEnv(MAKERS[name]()[0]) for _ in range(2))
    assert used.proprioception_keys == keys
    assert (used.hz, used.horizon, used.default_cameras) == (pytest.approx(hz), horizon, [camera])
    assert episode(used, 7) != episode(used, 2**50) == episode(fresh, 2**50)


def test_the_wrapper_leaves_fetchs_own_render_as_it_was():
    env, own_render = MAKERS["fetch"]()
    env.reset(seed=1)
    before = own_render()
    env.close()
    env, own_render = MAKERS["fetch"]()
    invar.randomize(env, size=SIZE).reset(seed=1)
    assert np.array_equal(own_render(), before)
    env.close()


def test_fetchs_goal_is_part_of_its_state():
    require("gymnasium_robotics")
    env = open_external(EnvSpec("FetchPush-v4"))
    observation, _ = env.reset(seed=1)
    state = env.state()
    env.reset(seed=2)
    env.set_state(state)
    assert np.ptp(env.object_area, axis=1) == pytest.approx([0.3, 0.3], abs=0.1)
    assert env.data.site("target0").xpos == pytest.approx(observation["desired_goal"])


def test_a_robomimic_episode_is_restored_with_its_own_model_from_another_machine():
    require("robosuite")
    import robosuite

    # This is the controller of a file from before robosuite 1.5.
    controller = robosuite.load_part_controller_config(default_controller="OSC_POSE")
    arguments = {"robots": ["Panda"], "use_camera_obs": True, "controller_configs": controller}
    env = open_external(EnvSpec.from_robomimic({"env_name": "Lift", "env_kwargs": arguments}))
    core = env.adapter.core
    recorded, *_ = env.step(np.ones(7))
    state = core.sim.get_state().flatten()
    size = env.scene.model.geom("cube_g0").size.copy()
    xml = core.sim.model.get_xml().replace(robosuite.__path__[0], "/home/ann/robosuite/robosuite")
    assert "/home/ann" in xml

    env.reset(seed=5)
    assert env.scene.model.geom("cube_g0").size != pytest.approx(size, abs=1e-5)
    restored = env.restore(state, model_xml=xml)
    assert env.scene.model.geom("cube_g0").size == pytest.approx(size, abs=1e-6)
    assert restored["object"] == pytest.approx(recorded["object"], abs=3e-3)
    with pytest.raises(InvarError, match=r"robosuite has no task 'Lfit'\. Did you mean 'Lift'"):
        open_external(EnvSpec("robosuite/Lfit", json.dumps(arguments)))


def test_a_file_of_robosuite_1_4_keeps_its_assets_and_the_meaning_of_its_actions(tmp_path):
    require("robosuite")
    import robosuite

    controller = robosuite.load_part_controller_config(default_controller="OSC_POSE")
    controller = {key: value for key, value in controller.items() if key != "input_type"}
    controller.pop("input_ref_frame", None)
    arguments = {"controller_configs": controller | {"control_delta": False}}
    env = EnvSpec.from_robomimic({"env_name": "Lift", "env_kwargs": arguments}).build()
    target = env.reset()["robot0_eef_pos"] + [0.03, -0.03, 0.03]
    for _ in range(20):
        observation, *_ = env.step(np.array([*target, 2.22, 2.22, 0, 0]))
    assert observation["robot0_eef_pos"] == pytest.approx(target, abs=0.01)

    xml = env.sim.model.get_xml().replace(robosuite.__path__[0], "/home/ann/robosuite")
    assert "/assets/bases/" in xml
    spec = load_stored_spec(xml.replace("/assets/bases/", "/assets/mounts/"), "it", tmp_path)
    assert spec.compile().nmesh == env.sim.model.nmesh


def test_an_act_episode_is_restored_from_its_qpos_and_env_state():
    require("gym_aloha")
    env = open_external(EnvSpec("gym_aloha/AlohaTransferCube-v0"))
    recorded, _ = env.reset(seed=1)
    qpos = env.data.qpos.copy()
    env.reset(seed=2)
    env.step(np.zeros(14))
    restored = env.restore(recorded["qpos"], env_state=qpos[16:])
    assert env.data.qpos == pytest.approx(qpos)
    assert restored["qpos"] == pytest.approx(recorded["qpos"])
