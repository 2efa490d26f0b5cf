import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import invar
from invar.errors import InvarError
from tests.simulators.tools import Puck, difference

SIZE = (48, 64)
STILL = np.zeros(2)


def first_frame(env, seed=0):
    np.random.seed(0)
    return env.reset(seed=seed)[0]["pixels"]["front"]


def wrap(*args, **options):
    return invar.randomize(Puck(), *args, size=SIZE, **options)


def test_an_appearance_follows_the_seed_and_lasts_for_an_episode():
    env = wrap("all", ["front", "top"])
    first = first_frame(env)
    appearance = env.appearance
    observation, *_ = env.step(STILL)
    assert env.appearance == appearance
    assert 0 < difference(observation["pixels"]["front"], first) < 10  # Only the noise changes.
    assert np.array_equal(env.render(), np.hstack(list(observation["pixels"].values())))
    assert difference(first_frame(env, seed=None), first) > 10
    assert np.array_equal(first_frame(env), first)
    assert np.array_equal(first_frame(wrap("all", ["front", "top"])), first)
    assert difference(first_frame(wrap("all", ["front", "top"], seed=1)), first) > 10

    assert 0 < difference(first_frame(wrap("all", ["front", "top"], antialias=False)), first) < 10

    env = wrap(resample="step")
    assert difference(first_frame(env), env.step(STILL)[0]["pixels"]["front"]) > 10


def test_masks_give_roles_and_a_protected_body_keeps_its_colour():
    env = wrap(["materials"], masks=True, protect=["ball"])
    clean = first_frame(wrap("clean"))
    frame = first_frame(env)
    mask = env.step(STILL)[0]["masks"]["front"]
    red, _, blue = np.median(clean[mask == 2], axis=0)
    assert red > 100 > blue
    red, _, blue = np.median(clean[mask == 1], axis=0)
    assert blue > 100 > red
    assert np.median(np.abs(frame.astype(int) - clean)[mask == 2]) == 0
    assert difference(frame[mask == 1], clean[mask == 1]) > 10


def test_clutter_appears_and_hides_no_object():
    clean = wrap("clean", masks=True)
    cluttered = wrap("clutter", masks=True)
    for seed in range(6):
        assert difference(first_frame(clean, seed), first_frame(cluttered, seed)) > 0.03
        bare, full = (env.step(STILL)[0]["masks"]["front"] for env in (clean, cluttered))
        assert np.array_equal(bare == 2, full == 2)


def test_clutter_stays_out_of_the_workspace():
    workspace = ((-1, 0.1), (-1, 1))
    env = invar.randomize(invar.CustomEnv(Puck(), workspace=workspace), "clutter", size=SIZE)
    env.reset(seed=0)
    assert min(piece["at"][0] for piece in env.appearance["clutter"]["pieces"]) > 0.1


def test_a_new_model_is_rendered_and_the_users_own_context_stays_current():
    env = wrap("clean")
    before = first_frame(env)
    inner = env.unwrapped
    context = mujoco.GLContext(64, 48)
    context.make_current()
    buffers = mujoco.MjrContext(inner.model, 50)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, buffers)
    viewport = mujoco.MjrRect(0, 0, 64, 48)
    mujoco.mjr_rectangle(viewport, 1, 0, 1, 1)

    inner.extra = '<geom type="box" size=".2 .1 .1" pos="0 -.2 .1" rgba="1 1 0 1"/>'
    assert difference(first_frame(env), before) > 5
    pixels = np.zeros((*SIZE, 3), np.uint8)
    mujoco.mjr_readPixels(pixels, None, viewport, buffers)
    buffers.free()
    assert (pixels == (255, 0, 255)).all()


def test_it_keeps_gymnasiums_contract_with_our_own_tasks_too():
    pytest.importorskip("mujoco_menagerie")
    pytest.importorskip("mujoco", minversion="4.2")
    env = invar.randomize(invar.make_env("builtin", "lift"), size=(32, 32))
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space
    assert list(observation["pixels"]) == ["front"]


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_gymnasiums_checker_accepts_it_and_its_spec_builds_it_again():
    env = invar.randomize(gymnasium.make("Reacher-v5"), "lighting", size=(32, 32), seed=4)
    # Gymnasium aims its free camera at the first state, so both start with the same reset.
    frames = [each.reset(seed=1)[0]["pixels"]["free"] for each in (env, gymnasium.make(env.spec))]
    assert np.array_equal(*frames)
    check_env(env)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"condition": "lightning"}, "no condition 'lightning'. Did you mean 'lighting'"),
        ({"condition": ["light"]}, "no factor 'light'. Did you mean 'lights'"),
        ({"cameras": "frnt"}, "no camera 'frnt'. Did you mean 'front'"),
        ({"protect": "bal"}, "matches 'bal'. Did you mean 'ball'"),
        ({"resample": "frame"}, "no resample 'frame'"),
        ({"split": "dev"}, "no split 'dev'"),
        ({"textures": "no/such/folder"}, "no/such/folder"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(InvarError, match=message):
        wrap(**options).reset()


def test_an_environment_without_mujoco_is_refused():
    with pytest.raises(InvarError, match=r"CartPoleEnv.*CustomEnv\(env, physics="):
        invar.randomize(gymnasium.make("CartPole-v1"))
    with pytest.raises(InvarError, match="A str is not a Gymnasium"):
        invar.randomize("Reacher-v5")
