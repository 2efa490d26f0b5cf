"""Poses near a recording, the tools of a scene, and where a camera sees them."""

import mujoco
import numpy as np
import pytest

from invar.errors import InvarError
from invar.sim import mjcf
from invar.sim.nearby import NearbyPoses
from invar.sim.randomization.factor import CameraShot
from invar.sim.render import camera
from invar.sim.render.renderer import Renderer, downsample_mask
from invar.sim.scene import Scene
from invar.sim.tool_frames import find_tools
from tests.eval.sysid.pose import rig
from tests.helpers import real_data, recorded


def test_nearby_poses_repeat_no_recorded_one_and_respect_the_model():
    states = rig.motion(np.arange(20))
    states[:, 2] = 0.25
    poses = NearbyPoses(rig.spec().compile(), states, 0.1)
    rng = np.random.default_rng(0)
    sampled = np.array([poses.sample(rng) for _ in range(200)])
    distances = np.abs(sampled[:, None] - states).max(axis=2).min(axis=1)
    assert 0 < distances.min() < distances.max() < 0.5
    assert (sampled[:, 2] == 0.25).all()
    assert sampled[:, 3] == pytest.approx(sampled[:, 4])
    assert 0 <= sampled[:, 3].min() < sampled[:, 3].max() <= 0.04


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        (lambda: recorded("twins/med7-door/scene.xml"), ["link_7"]),
        (lambda: recorded("twins/droid-banana/scene.xml"), ["g_base"]),
        (
            lambda: recorded("twins/lmo-objects/scene.xml"),
            ["ape", "can", "cat", "driller", "duck", "eggbox", "glue", "holepuncher"],
        ),
        (
            lambda: real_data("MENAGERIE_ROOT", "aloha/scene.xml"),
            ["left/gripper_base", "right/gripper_base"],
        ),
    ],
)
def test_the_default_tools_are_the_arms_ends_or_else_the_objects(scene, expected):
    assert [tool.name for tool in find_tools(mjcf.load_scene(scene()))] == expected


def test_an_unknown_tool_gets_a_suggestion():
    with pytest.raises(InvarError, match="Did you mean 'tip'"):
        find_tools(Scene(rig.spec()), ["tipp"])


def test_a_point_projects_to_where_it_is_rendered():
    ball = '<body name="ball" pos=".15 .25 .2"><freejoint/><geom size=".02"/></body>'
    scene = Scene(rig.spec(ball))
    data = mjcf.posed(scene.model, mujoco.MjData(scene.model).qpos)
    with Renderer(scene, 120, 200) as renderer:
        shot = CameraShot(renderer, data, camera.Viewpoint("side"))
    rows, columns = np.nonzero(downsample_mask(shot.mask) == scene.geom_part[-1])
    points = np.array([[0.15, 0.25, 0.2], [2, -2, 2]])
    seen, behind = camera.project(shot.camera, points)
    assert seen == pytest.approx([columns.mean() + 0.5, rows.mean() + 0.5], abs=0.6)
    assert np.isnan(behind).all()
