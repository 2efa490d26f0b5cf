import colorsys
from contextlib import closing

import numpy as np
import pytest

from invar.sim.envs.conditions import CONDITIONS
from invar.sim.envs.episode_renderer import EpisodeRenderer
from invar.sim.envs.task_env import TaskEnv
from invar.sim.robots.control import arm_controllers
from invar.sim.tasks.red_one import RedOne
from invar.sim.tasks.tabletop import Tabletop


@pytest.fixture
def env():
    env = TaskEnv("builtin", "red_one")
    env.reset(seed=0)
    return env


def test_nothing_but_hue_tells_which_peg_is_red(env):
    ranks = []
    for seed in range(90):
        table = Tabletop(np.random.default_rng(seed), env.robot, "train")
        task = RedOne(table)
        pegs = [table.spec.body(name) for name in (task.item, *task.others)]
        assert len({(*peg.geoms[0].size, *peg.quat, peg.geoms[0].density) for peg in pegs}) == 1
        hues, *rest = np.array([colorsys.rgb_to_hsv(*peg.geoms[0].rgba[:3]) for peg in pegs]).T
        from_red = np.minimum(hues, 1 - hues)
        assert from_red[0] < 0.02 < 0.15 < from_red[1:].min()
        places = np.array([peg.pos[:2] for peg in pegs])
        cues = [[peg.name for peg in pegs], *places.T, np.linalg.norm(places, axis=1), *rest]
        ranks.append([sorted(cue).index(cue[0]) for cue in cues])
    for by_cue in np.transpose(ranks):
        assert np.bincount(by_cue, minlength=3).min() > 15


def test_lifting_another_peg_fails_for_good(env):
    task = env.task
    arms = arm_controllers(env.robot, env.data)
    red = task.item
    task.item = task.others[0]
    wrong = task.expert(env.np_random, env.data, arms)
    env.step(next(wrong))
    task.item = red
    assert not any(env.step(action)[2] for action in wrong)
    assert env.is_lost
    for action in arms[0].hand("open"):
        env.step(action)
    assert not any(env.step(action)[2] for action in env.expert())
    assert task.solved(env.data)


def test_knocking_another_peg_over_does_not_fail(env):
    joint = env.data.joint(env.scene.model.body(env.task.others[0]).jntadr[0])
    joint.qpos[2:] = 0.015, np.cos(0.35), np.sin(0.35), 0, 0
    for _ in range(12):
        env.step(env.data.ctrl.copy())
    assert env.data.body(env.task.others[0]).xmat[8] < 0.1
    assert not env.is_lost


def test_the_pegs_keep_their_colors_under_shifts_and_domain_randomization(env):
    size = (96, 96)
    with closing(EpisodeRenderer(env, ["fixed"], size)) as renderer:
        (clean,) = renderer.render().astype(int)
        (mask,) = renderer.masks()
        randomized = renderer.render_randomized(np.random.default_rng(0), 4)[:, 0]
        names = [part.name for part in env.scene.parts]
        red, *others = (mask == names.index(name) for name in (env.task.item, *env.task.others))
        renderer.factors = CONDITIONS["surfaces"]
        for seed in range(3):
            renderer.new_episode(seed)
            change = abs(renderer.render()[0] - clean).max(axis=2)
            assert change.mean() > 20
            assert all(np.median(change[peg]) <= 2 for peg in (red, *others))
    for frame in randomized:
        colors = np.array([np.median(frame[peg], axis=0) for peg in (red, *others)])
        assert (colors[:, 0] / colors.sum(axis=1)).argmax() == 0
