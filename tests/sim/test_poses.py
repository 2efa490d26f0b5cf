"""Sampled states must be ones that the real scene could be in."""

import mujoco
import numpy as np
import pytest

from invar.sim.poses import sample_state
from invar.sim.scene import Scene
from tests.sim.scenes import arm

TABLE = """<geom type="plane" pos="0 0 -.7" size="3 3 .1"/>
  <geom type="box" pos=".2 0 -.02" size=".35 .3 .02"/>
  <geom type="box" pos="-1.5 0 .5" size=".02 3 1.2"/>"""
CUBE = '<body name="{}" pos="{}"><freejoint/><geom type="box" size=".03 .03 .03"/></body>'


def posed(scene, count=30, spread=0.25):
    rng = np.random.default_rng(0)
    return [scene.pose(sample_state(rng, scene, spread)) for _ in range(count)]


@pytest.mark.parametrize("height", [0.03, 0.09, 0.25], ids=["resting", "stacked", "dropped"])
def test_a_cube_moves_about_its_table_and_never_floats(height):
    under = CUBE.format("under", ".4 0 .03") * (height == 0.09)
    scene = arm(CUBE.format("cube", f".4 0 {height}") + under, floor=TABLE)
    places = np.array([data.body("cube").xpos for data in posed(scene)])
    assert places[:, 2] == pytest.approx(0.03, abs=1e-6)
    assert (abs(places[:, :2] - (0.2, 0)) < (0.35, 0.3)).all()
    assert places[:, :2].std(axis=0).min() > 0.04


def test_a_cube_follows_the_height_of_terrain():
    top = """<asset><hfield name="h" nrow="2" ncol="2" size="1 1 .2 .01"
      elevation="0 1 0 1"/></asset>"""
    floor = '<geom type="hfield" hfield="h" pos="0 0 -.3"/>'
    scene = arm(CUBE.format("cube", ".5 0 -.117"), top, floor=floor)
    x, _, z = np.array([data.body("cube").xpos for data in posed(scene)]).T
    assert x.std() > 0.04
    assert z == pytest.approx(-0.117 + 0.1 * (x - 0.5), abs=0.003)


def test_a_cube_that_lies_on_the_robot_goes_with_it():
    datas = posed(arm(CUBE.format("cube", ".15 0 .35")), 10)
    for data in datas:
        boom = data.body("boom")
        offset = (data.body("cube").xpos - boom.xpos) @ boom.xmat.reshape(3, 3)
        assert offset == pytest.approx([0.15, 0, 0.05], abs=1e-6)
    assert np.std([data.qpos[0] for data in datas]) > 0.2


@pytest.mark.parametrize(
    ("count", "dim", "pin"),
    [("6 6 1", 2, ""), ("6 6 1", 2, '<pin id="0 5"/>'), ("10 1 1", 1, ""), ("3 3 3", 3, "")],
    ids=["towel", "pinned", "rope", "sponge"],
)
def test_a_flex_moves_without_stretching_or_sinking(count, dim, pin):
    scene = arm(f"""<flexcomp name="f" type="grid" count="{count}" spacing=".04 .04 .04" dim="{dim}"
      pos=".5 0 .06" radius=".002"><edge equality="true"/>{pin}</flexcomp>""")
    model = scene.model
    vertices = np.array([data.flexvert_xpos for data in posed(scene, 8)])
    lengths = np.linalg.norm(np.diff(vertices[:, model.flex_edge], axis=2), axis=3)[..., 0]
    assert abs(lengths / model.flexedge_length0 - 1).max() <= 0.1
    assert vertices.std(axis=0).max() > 0.005
    if not pin:
        assert vertices[..., 2].min(axis=1) == pytest.approx(0.002, abs=1e-4)
    if dim < 3:  # It bends, so its ends come nearer.
        assert np.linalg.norm(vertices[:, 0] - vertices[:, -1], axis=1).std() > 5e-4


def test_a_rope_of_links_lies_in_curves_on_the_floor():
    link = '<body pos=".04 0 0"><joint type="ball"/>'
    link += '<geom type="capsule" fromto="0 0 0 .04 0 0" size=".005"/>'
    rope = f'<body pos=".3 0 .005"><freejoint/><geom size=".005"/>{link * 12}{"</body>" * 13}'
    scene = arm(rope)
    assert set(scene.body_roles[3:]) == {"object"}
    points = np.array([data.xpos[3:] for data in posed(scene, 8)])
    assert points[..., 2] == pytest.approx(0.005, abs=1e-6)
    assert np.linalg.norm(points[:, 0] - points[:, -1], axis=1).min() < 0.4


def test_a_four_bar_linkage_stays_closed():
    bar = '<joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 {}" size=".01" contype="0"/>'
    xml = f"""<mujoco><worldbody><body>{bar.format("0 0 .2")}
      <body pos="0 0 .2">{bar.format(".3 0 0")}
        <body name="last" pos=".3 0 0">{bar.format("0 0 -.2")}<site name="end" pos="0 0 -.2"/>
      </body></body></body></worldbody>
      <equality><connect body1="last" anchor="0 0 -.2"/></equality></mujoco>"""
    datas = posed(Scene(mujoco.MjSpec.from_string(xml)), 10)
    for data in datas:
        assert data.site("end").xpos == pytest.approx([0.3, 0, 0], abs=1e-3)
    assert np.std([data.qpos[0] for data in datas]) > 0.1


def test_each_keyframe_keeps_its_mocap_poses_and_a_lead_follows_its_arm():
    world = '<body mocap="true"><geom size=".01" contype="0" conaffinity="0"/></body>'
    world += '<body name="lead" mocap="true" pos="0 0 .3"/>'
    top = """<keyframe><key mpos="1 0 0 0 0 .3"/><key mpos="2 0 0 0 0 .3"/></keyframe>
      <equality><weld body1="lead" body2="boom"/></equality>"""
    datas = posed(arm(world, top), 10)
    assert {data.mocap_pos[0, 0] for data in datas} == {1, 2}
    for data in datas:
        assert data.body("lead").xquat == pytest.approx(data.body("boom").xquat)
    assert np.std([data.qpos[0] for data in datas]) > 0.2
