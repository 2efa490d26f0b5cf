"""The randomizer on what the built-in tasks lack: glass, cloth, terrain and rooms."""

import mujoco
import numpy as np
import pytest

from invar.sim.randomization import CameraShot, DomainRandomizer, TextureBank
from invar.sim.render.camera import Viewpoint
from invar.sim.render.orbit import sample_orbit
from invar.sim.render.renderer import Renderer
from tests.sim.scenes import SIDE, Look, appearance, arm

PANE = '<geom name="pane" type="box" pos="0 -.3 .5" size=".8 .003 .5" rgba="1 1 1 {}"/>'
MARKER = """<body name="goal" mocap="true" pos="0 0 .55">
  <geom type="box" size=".1 .1 .35" rgba="1 0 0 .2" contype="0" conaffinity="0"/></body>"""
CLOTH = """<flexcomp name="towel" type="grid" count="6 6 1" spacing=".06 .06 .06" dim="2"
  pos="-.2 -.1 .02" radius=".002" rgba="1 0 0 1"><edge equality="true"/></flexcomp>"""
SKIN = """<deformable><skin name="sleeve" rgba="1 0 0 1" face="0 1 2 0 2 3"
  texcoord="0 0 1 0 1 1 0 1"
  vertex="-.1 -.06 .1  .1 -.06 .1  .1 -.06 .25  -.1 -.06 .25"><bone body="post" bindpos="0 0 0"
  bindquat="1 0 0 0" vertid="0 1 2 3" vertweight="1 1 1 1"/></skin></deformable>"""
WALLS = "".join(
    f'<geom type="box" pos="{x} {y} 1" size="{1.5 - abs(x) + 0.02} {1.5 - abs(y) + 0.02} 1"/>'
    for x, y in ((1.5, 0), (-1.5, 0), (0, 1.5), (0, -1.5))
)
CEILING = '<geom type="box" pos="0 0 2" size="1.5 1.5 .02"/>'


def patterned(params):
    """The same appearance, with one pattern on every surface."""
    for factor in params.values():
        for palette in factor.values():
            if isinstance(palette, list):
                palette[:] = [palette[0] | {"texture": {"family": "checker", "seed": 3}}]
    return params


def key_light(spot=False):
    params = appearance(0, "lights")
    params["lights"] |= {"level": 1.0, "key_share": 0.7, "spot": spot}
    params["lights"]["key"] |= {"azimuth": 10, "elevation": 55, "saturation": 0}
    return params


@pytest.mark.parametrize("alpha", [0.08, 0.6])
def test_a_robot_behind_glass_is_in_the_mask_and_is_repainted(alpha):
    look = Look(arm(PANE.format(alpha)), appearance(0, "materials"))
    assert (look.where("post") == Look(arm()).where("post")).all()
    assert abs(look.views[0] - look.clean)[look.where("boom")].mean() > 15 * (1 - alpha) ** 2
    assert not Look(arm(PANE.format(1))).where("post").any()


@pytest.mark.parametrize("floor_height", [0, -1], ids=["sky", "distant floor"])
def test_the_background_shows_through_a_marker_by_its_alpha(floor_height):
    side = 0.3 - 50 * floor_height
    floor = f'<geom type="plane" pos="0 0 {floor_height}" size="{side} {side} .1"/>'
    params = appearance(0, "background")
    params["background"] |= {"covers_floor": True, "brightness": 1.5}
    look = Look(arm(MARKER, floor=floor), params)
    bare = Look(arm(floor=floor), params)
    assert look.part(0, 0, 0.25) == ("post", "robot")
    assert look.part(-0.07, -0.1, 0.42) == ("goal", "object")
    pixel = look.pixel(-0.07, -0.1, 0.42)
    assert bare.views[0][pixel][1:].min() > 30
    # The light passes two of the box's faces, and the front one adds a highlight.
    assert look.views[0][pixel][1:] == pytest.approx(0.8**2 * bare.views[0][pixel][1:], abs=8)


@pytest.mark.parametrize(
    ("parts", "name", "role"),
    [({"world": CLOTH}, "towel", "object"), ({"top": SKIN}, "sleeve", "robot")],
)
def test_cloth_and_skin_have_their_role_and_take_colors_and_patterns(parts, name, role):
    scene = arm(**parts)
    looks = [appearance(seed, "materials") for seed in range(3)]
    look = Look(scene, *looks, patterned(appearance(0, "materials")), side=160)
    assert [part.role for part in scene.parts if part.name == name] == [role]
    shown = look.where(name)
    colors = [tuple(np.median(view[shown], axis=0)) for view in [look.clean, *look.views[:3]]]
    assert len(set(colors)) == 4
    spreads = [np.subtract(*np.percentile(v[shown], [75, 25], axis=0)).max() for v in look.views]
    assert spreads[3] > 20 or name == "towel"  # It has no texture coordinates.
    kept = Look(scene, looks[0], protect=(name,), side=160)
    assert (np.median(kept.views[0][shown], axis=0) == colors[0]).all()


def test_a_flat_height_field_takes_the_pattern_of_a_floor():
    top = """<asset><hfield name="h" nrow="2" ncol="2" size="2 2 .0001 .01"
      elevation="0 0 0 1"/></asset>"""
    params = patterned(appearance(0, "table")) | key_light()
    terrain = Look(arm(top=top, floor='<geom name="floor" type="hfield" hfield="h"/>'), params)
    plane = Look(arm(), params)
    near = np.s_[SIDE * 5 // 8 :, :, 0]
    assert np.corrcoef(terrain.views[0][near].ravel(), plane.views[0][near].ravel())[0, 1] > 0.9


@pytest.mark.parametrize("spot", [False, True])
def test_the_key_light_casts_shadows_in_a_closed_room(spot):
    look = Look(arm(WALLS + CEILING), key_light(spot))
    shaded = look.views[0][look.pixel(-0.13, -0.02, 0)].mean()
    lit = look.views[0][look.pixel(-0.13, -0.2, 0)].mean()
    assert shaded < 0.6 * lit


def test_the_background_replaces_the_walls_of_a_room_but_no_near_furniture():
    shelf = '<geom name="shelf" type="box" pos="-.3 .2 1" size=".05 .05 1"/>'
    look = Look(arm(WALLS + CEILING + shelf), appearance(0, "background"))
    changed = abs(look.views[0] - look.clean).max(axis=-1) > 0
    assert changed[look.pixel(0.5, 1.48, 0.3)]
    assert not changed[look.pixel(-0.3, 0.15, 0.2)]


def test_clutter_does_not_hang_on_walls():
    scene = arm('<geom type="box" pos="0 .4 .5" size=".6 .02 .5"/>')
    feet = []
    with Renderer(scene, SIDE, SIDE) as renderer:
        shot = CameraShot(renderer, scene.pose(scene.model.qpos0), Viewpoint("front"))
        for seed in range(4):
            DomainRandomizer(TextureBank()).render(shot, appearance(seed, "clutter"))
            added = renderer.mjv_scene.geoms[scene.model.ngeom : renderer.mjv_scene.ngeom]
            feet += [geom.pos[2] - geom.size[2] for geom in added]
    assert len(feet) > 3
    assert np.abs(feet).max() < 1e-3


@pytest.mark.parametrize("spot", [False, True])
def test_a_wrist_camera_in_a_hall_sees_straight_shadows(spot):
    bar = '<geom type="box" pos=".3 0 .15" size=".02 .3 .005" euler="0 0 20"/>'
    top = '<statistic extent="30"/><visual><map znear=".0003"/></visual>'
    view = Look(arm(bar, top), key_light(spot), camera="wrist").views[0][..., 0]
    shadow = view < (view.min() + view.max()) / 2
    assert 0.1 < shadow.mean() < 0.4
    rows = np.arange(SIDE)
    edge = shadow.argmax(axis=1)
    assert abs(edge - np.polyval(np.polyfit(rows, edge, 1), rows)).max() < 1


def test_orbit_views_see_the_arm_in_an_alcove_and_ignore_parked_objects():
    alcove = """<geom type="box" pos="0 .3 .6" size=".4 .02 .6"/>
      <geom type="box" pos="-.3 0 .6" size=".02 .3 .6"/>
      <body mocap="true" pos="0 0 -1"><geom size=".02" contype="0" conaffinity="0"/></body>
      <body pos="10 10 10"><freejoint/><geom size=".02"/></body>"""
    scene = arm(alcove)
    data = scene.pose(scene.model.qpos0)
    rng = np.random.default_rng(0)
    with Renderer(scene, 32, 32) as renderer:
        orbits = [sample_orbit(rng, scene, data) for _ in range(20)]
        shots = [CameraShot(renderer, data, Viewpoint("orbit", orbit=orbit)) for orbit in orbits]
        assert min(shot.foreground.mean() for shot in shots) > 0.03
    assert np.ptp([orbit[4] for orbit in orbits]) > 90


@pytest.mark.parametrize("supersample", [1, 2])
def test_a_frame_equals_the_view_that_has_masks(supersample):
    scene = arm(MARKER + CLOTH)
    data = scene.pose(mujoco.MjData(scene.model).qpos)
    randomizer = DomainRandomizer(TextureBank())
    front = Viewpoint("front")
    with Renderer(scene, 48, SIDE, supersample=supersample) as renderer:
        for params in ({}, appearance(0), appearance(1), appearance(0)):
            frame = randomizer.frame(renderer, data, front, params)
            view = randomizer.render(CameraShot(renderer, data, front), params)
            assert frame.shape == (48, SIDE, 3)
            assert (frame == view.image).all()
