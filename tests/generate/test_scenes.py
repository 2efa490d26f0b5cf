"""Corpora of a user's scene: its cameras' shares, its appearances and its recorded states."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from invar.errors import InvarError
from invar.generate import RenderConfig, pairs
from invar.generate.cameras import CameraTally, describe_yields
from invar.generate.plan import ShardPlan
from invar.generate.rerender import rerender_sample
from invar.generate.setup import RenderSetup
from invar.sim.render.camera_model import FORMAT
from tests.sim.scenes import arm_xml


def open_scene(tmp_path, world="", **fields):
    path = tmp_path / "scene.xml"
    path.write_text(arm_xml(world))
    fields = {"cameras": ("front",), "fisheye_share": 0} | fields
    return RenderSetup(RenderConfig(mjcf=str(path), height=32, width=32, **fields))


def render(setup, count, tally=None):
    return list(pairs.make_samples(setup, ShardPlan("train", 0, 0, count, 4), Counter(), tally))


def test_a_camera_that_rarely_sees_the_arm_gets_its_share_and_a_blind_one_a_warning(tmp_path):
    world = """<camera name="rare" pos=".12 .13 .7" fovy="10"/>
      <camera name="wall" pos="0 -1 .5" xyaxes="-1 0 0 0 0 1"/>"""
    tally = CameraTally()
    samples = render(open_scene(tmp_path, world, cameras=("front", "rare", "wall")), 8, tally)
    assert Counter(s.record["camera"]["name"] for s in samples) == {"front": 4, "rare": 4}
    assert tally.rejected["rare"]["empty"] >= 4
    line, *warnings = describe_yields([SimpleNamespace(stats={"cameras": tally.yields()})])
    assert "front 4 (100%)" in line
    assert "wall 0 (0%)" in line
    assert "'wall' gave 0 pairs from 30 views, since it sees too little" in warnings[-1]


def test_two_scenes_get_other_appearances_and_one_scene_the_same(tmp_path):
    worlds = ["", "", '<geom size=".01" pos="1 1 0"/>']
    first, again, other = (render(open_scene(tmp_path, w), 1)[0].record for w in worlds)
    assert first["appearance"] == again["appearance"]
    for factor, params in first["appearance"][0].items():
        assert params != other["appearance"][0][factor]


def test_mocap_poses_and_actions_of_a_states_file_are_replayed_and_kept(tmp_path):
    goal = '<body name="goal" mocap="true" pos="0 0 5"><geom size=".08"/></body>'
    heights = np.linspace(0.1, 0.3, 12)
    mocap_pos = np.array([[[-0.2, 0, height]] for height in heights])
    states = tmp_path / "states.npz"
    arrays = {"qpos": np.c_[heights, heights], "action": -np.c_[heights, heights]}
    np.savez(states, **arrays, mocap_pos=mocap_pos, episode=np.arange(12) // 3)
    setup = open_scene(tmp_path, goal, states=str(states))
    for sample in render(setup, 3):
        record = sample.record
        height = record["state"]["qpos"][0]
        assert record["state"]["mocap_pos"] == [[-0.2, 0, height]]
        assert record["action"] == [-height, -height]
        assert "goal" in [part["name"] for part in record["mask_ids"].values()]
        assert rerender_sample(setup, sample) == sample


def test_a_calibration_that_blacks_out_the_robot_stops_the_run(tmp_path, monkeypatch):
    def calibrated(gain, offset):
        camera = {"gain": [gain] * 3, "offset": [offset] * 3, "pixels": 1024}
        camera |= {"shot_noise": 0, "read_noise": 0}
        path = tmp_path / "camera.json"
        path.write_text(json.dumps(FORMAT.stamp({"cameras": {"front": camera}})))
        return open_scene(tmp_path, calibration=str(path))

    monkeypatch.setattr(pairs, "MAX_REJECTIONS_IN_A_ROW", 5)
    assert len(render(calibrated(1.1, -0.02), 1)) == 1
    with pytest.raises(InvarError, match=r"clipped by the calibration.*--calibration"):
        render(calibrated(1.1, -0.7), 1)
    with pytest.raises(InvarError, match="offset from -1 to 1"):
        calibrated(1, -20)
