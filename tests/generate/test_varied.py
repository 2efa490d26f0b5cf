from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from invar import InvarError
from invar.config import parse
from invar.generate import RenderConfig
from invar.generate.cameras import CameraTally
from invar.generate.pairs import make_samples
from invar.generate.plan import ShardPlan
from invar.generate.rerender import rerender_sample
from invar.generate.setup import RenderSetup
from invar.generate.sources import EpisodeId
from invar.sim.render import camera

CONFIG = RenderConfig(varied_scenes=True, height=48, width=64, heights="24,48,72", fixed="clutter")


@pytest.fixture(scope="module")
def setup():
    return RenderSetup(CONFIG)


def test_each_episode_has_its_own_room_and_three_to_ten_objects(setup):
    scenes = [setup.source.scene(EpisodeId("builtin", "play", "train", seed)) for seed in range(16)]
    models = [scene.model for scene in scenes]
    slabs = [model.geom(model.body("table").geomadr[0]) for model in models]
    assert len({tuple(slab.size) for slab in slabs}) == len(scenes)
    assert {slab.group[0] < 3 for slab in slabs} == {True, False}
    assert {model.geom("floor").pos[2] for model in models} == {0, -0.72}
    assert {model.nlight for model in models} == {0, 1}
    assert {b"sky\0" in model.names for model in models} == {True, False}
    counts = [len(scene.ids("object")) - 1 for scene in scenes]  # One id is for any cloth.
    assert min(counts) >= 3
    assert 7 < max(counts) <= 10
    for scene in scenes:
        scenery = {part.name for part in scene.parts if part.role == "scenery"}
        assert all(name.startswith("wall") for name in scenery - {"sky", "other", "floor", "table"})
    textured = [
        scene.model.mat_texid[scene.model.geom_matid[geom]].max() >= 0
        for scene in scenes
        for geom in scene.geoms("object")
        if scene.model.geom_matid[geom] >= 0
    ]
    assert sum(textured) > 2 * len(scenes)


def test_pairs_have_several_sizes_and_come_back_from_their_records(setup):
    samples = list(make_samples(setup, ShardPlan("train", 0, 0, 10, 5), Counter()))
    assert {sample.clean().size for sample in samples} == {(32, 24), (64, 48), (96, 72)}
    for sample in samples:
        assert sample.randomized().size == sample.clean().size == sample.mask().shape[::-1]
        assert "object" not in sample.record["appearance"][0]["materials"]
    for sample in samples[::4]:
        assert rerender_sample(setup, sample).files == sample.files


def test_cameras_range_from_close_ups_to_the_whole_robot(setup):
    episode = setup.source.episode(EpisodeId("builtin", "play", "train", 1))
    scene = episode.scene
    data = scene.pose(episode.states[0])
    rng = np.random.default_rng(0)
    views = [setup.sample_viewpoint(rng, scene, data, CameraTally()) for _ in range(200)]
    assert 0.08 < np.mean([view.name == "wrist" for view in views]) < 0.22
    robot = data.geom_xpos[scene.geoms("robot")]
    framed = {"closeup": [], "distant": []}
    with setup.source.renderer(scene) as renderer:
        for view in (view for view in views if view.name in framed):
            pixels = camera.project(renderer.set_state(data, replace(view, fisheye=False)), robot)
            framed[view.name].append(((pixels >= 0) & (pixels < (96, 72))).all())
    assert np.mean(framed["distant"]) > 0.8
    assert np.mean(framed["closeup"]) < 0.3  # The arm may stand behind an object.


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"varied_scenes": True, "mjcf": "scene.xml"}, "built-in robots"),
        ({"heights": "64,2000", "height": 100, "width": 200}, "width of 4000"),
        ({"heights": "64", "twin": "twin"}, "no --heights"),
    ],
)
def test_options_that_cannot_go_together_are_refused(fields, message):
    with pytest.raises(InvarError, match=message):
        parse(RenderConfig, fields)
