import sys
from pathlib import Path

import numpy as np
import pytest

import invar
from invar.errors import InvarError
from invar.sim.envs.external import ExternalEnv
from invar.sim.envs.motion import episode_states
from invar.sim.envs.registry import open_external
from invar.sim.envs.spec import EnvSpec
from tests.simulators.tools import Puck

FACTORY = """
import gymnasium, invar
from tests.simulators.tools import Puck

def to_post(env):
    while True:
        yield (10 * env.to_post()).clip(-1, 1)

def make(horizon=40):
    success = lambda env: abs(env.to_post()).max() < 0.1
    return invar.CustomEnv(Puck(), success=success, expert=to_post, horizon=horizon, hz=20)

if "Puck-v0" not in gymnasium.registry:
    gymnasium.register("Puck-v0", Puck, max_episode_steps=7)
"""


@pytest.fixture
def factory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_env.py").write_text(FACTORY)
    yield Path("my_env.py")
    sys.modules.pop("my_env", None)


@pytest.mark.parametrize(
    ("spec", "horizon"),
    [
        (EnvSpec("my_env:make"), 40),
        (EnvSpec("my_env.py:make", '{"horizon": 9}'), 9),
        (EnvSpec("my_env:Puck-v0"), 7),
    ],
)
def test_each_form_of_name_opens_and_its_hash_follows_the_source(factory, spec, horizon):
    assert open_external(spec).horizon == horizon
    before = spec.fingerprint()
    factory.write_text(FACTORY + "# edited")
    assert spec.fingerprint() != before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my_env:mak", "no function 'mak'. Did you mean 'make'"),
        ("my_emv:make", "no module 'my_emv'"),
        ("my_env:make()", r"no function 'make\(\)'. Did you mean 'make'"),
        ("my_env.py", "--env my_env.py:FUNCTION"),
        ("my env", "not a function or a Gymnasium id"),
        ("gone.py:make", "gone.py is not a file"),
        ("my_env:to_post", r"cannot be made \(TypeError"),
        ("Reachr-v5", "Did you mean: `Reacher`"),
    ],
)
def test_a_wrong_name_is_explained(factory, name, message):
    with pytest.raises(InvarError, match=message):
        open_external(EnvSpec(name))


@pytest.mark.parametrize("task", ["my_env:make", "my_env.py", "../Lift", None])
def test_a_data_file_cannot_name_code(task):
    assert not EnvSpec.from_robomimic({"env_name": "Lift"}).runs_code
    with pytest.raises(InvarError, match="do not describe a robosuite task"):
        EnvSpec.from_robomimic({"env_name": task})


def test_a_seed_decides_an_episode_that_uses_numpys_global_state_and_leaves_that_alone(factory):
    env = open_external(EnvSpec("my_env:make"))
    np.random.seed(0)
    posts = []
    for seed in (1, 2, 1):
        env.reset(seed=seed)
        posts.append(env.data.body("post").xpos.tolist())
    assert posts[0] == posts[2] != posts[1]
    assert np.random.random() == np.random.RandomState(0).random()


def test_the_expert_succeeds_and_a_still_policy_runs_out_of_time(factory):
    env = open_external(EnvSpec("my_env:make"))
    scene = env.scene
    assert 2 < len(episode_states(env, seed=1)) < 20
    assert env.adapter.custom.success(env.adapter.env)
    observation, _ = env.reset(seed=1)
    assert env.scene is scene  # The model was built again, with the same structure.
    assert env.proprioception_names(observation) == ["qpos.0", "qpos.1"]  # The ball is left out.
    outcomes = [env.step(np.zeros(2))[2:4] for _ in range(40)]
    assert outcomes == [(False, False)] * 39 + [(False, True)]


def test_what_cannot_be_inferred_is_asked_for_by_name():
    env = ExternalEnv(Puck())
    assert len(episode_states(env, seed=0)) == 101  # Rendering needs none of these.
    for argument, use in {
        "success": lambda: env.step(np.zeros(2)),
        "expert": env.expert,
        "hz": lambda: env.hz,
        "horizon": lambda: env.horizon,
    }.items():
        with pytest.raises(InvarError, match=rf"CustomEnv\(env, {argument}="):
            use()
    with pytest.raises(InvarError, match=r"does not observe 'qpso'\. Did you mean 'qpos'"):
        ExternalEnv(invar.CustomEnv(Puck(), proprioception=["qpso"]))
    with pytest.raises(InvarError, match="has 3 numbers, but this environment has 9"):
        env.restore(np.zeros(3))
