import json
import os

import mujoco
import numpy as np
import pytest

from invar import InvarError
from invar.sim import mjcf, randomization
from invar.sim.poses import sample_state
from invar.sim.randomization import textures
from invar.sim.randomization.factor import CameraShot
from invar.sim.randomization.texture_bank import TextureBank, kind_of
from invar.sim.render import camera, gl
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer, downsample_mask
from invar.sim.robots import ROBOTS
from invar.sim.robots.control import go_home
from invar.sim.scene import Scene
from invar.sim.tasks import tabletop

BALL = """<mujoco><worldbody><camera pos=".1 -1 .5" xyaxes="1 .1 0 0 .4 1" {lens}/>
<body pos=".5 .1 .4"><freejoint/><geom size=".02"/></body></worldbody></mujoco>"""


@pytest.fixture
def shot():
    table = tabletop.Tabletop(np.random.default_rng(0), ROBOTS["builtin"], "train")
    table.scatter(4)
    scene = table.compile()
    data = mujoco.MjData(scene.model)
    go_home(table.robot, scene.model, data)
    mujoco.mj_forward(scene.model, data)
    with Renderer(scene, 96, 96) as renderer:
        yield CameraShot(renderer, data, Viewpoint("front"))


def sample_appearance(seed, only=randomization.FACTORS):
    fixed = set(randomization.FACTORS) - set(only)
    randomizer = randomization.DomainRandomizer(TextureBank(), fixed, repaint_objects=True)
    return randomizer.sample(np.random.default_rng(seed), "train")


def render(shot, appearance, **bank):
    return randomization.DomainRandomizer(TextureBank(**bank)).render(shot, appearance).image


def inside(shot, ids):
    """The final image's pixels that lie wholly on these parts."""
    return np.isin(shot.mask, ids).reshape(96, 2, 96, 2).all((1, 3))


@pytest.mark.slow
def test_a_view_comes_back_from_its_record_whatever_was_rendered_between(shot):
    record = json.loads(json.dumps(sample_appearance(0)))
    clean = render(shot, {})
    first = render(shot, sample_appearance(0))
    for seed in range(1, 40):  # hundreds of texture uploads
        assert not np.array_equal(render(shot, sample_appearance(seed)), first)
    np.testing.assert_array_equal(render(shot, record), first)
    np.testing.assert_array_equal(render(shot, {}), clean)


@pytest.mark.parametrize(
    ("factor", "changes", "keeps"),
    [
        ("materials", ["robot", "object"], ["scenery"]),
        ("table", ["scenery"], ["robot", "object"]),
        ("background", ["scenery"], ["robot", "object"]),
        ("lights", ["robot", "object", "scenery"], []),
        ("sensor", ["robot", "object", "scenery"], []),
    ],
)
def test_each_factor_changes_only_its_own_pixels(shot, factor, changes, keeps):
    clean = render(shot, {}).astype(int)
    change = np.abs(render(shot, sample_appearance(3, [factor])) - clean).max(axis=-1)

    ids = shot.renderer.scene.ids
    assert all(change[inside(shot, ids(role))].mean() > 3 for role in changes)
    assert all(change[inside(shot, ids(role))].max() == 0 for role in keeps)


def test_by_default_objects_keep_their_colors_and_the_robot_does_not(shot):
    sampled = randomization.DomainRandomizer(TextureBank()).sample(
        np.random.default_rng(3), "train"
    )
    view = render(shot, {"materials": sampled["materials"]})
    changed = (view != render(shot, {})).any(axis=-1)
    objects, robot = (inside(shot, shot.renderer.scene.ids(role)) for role in ("object", "robot"))
    assert objects.sum() > 50
    assert not changed[objects].any()
    assert changed[robot].mean() > 0.9
    repainted = render(shot, sample_appearance(3, ["materials"]))
    np.testing.assert_array_equal(view[robot], repainted[robot])


def test_a_smaller_size_gives_the_picture_of_a_renderer_of_that_size(shot):
    viewpoint = Viewpoint("front", fisheye=True)
    shot.renderer.set_size(40, 56)
    resized = CameraShot(shot.renderer, shot.data, viewpoint)
    image = render(resized, sample_appearance(0))
    with Renderer(shot.renderer.scene, 40, 56) as renderer:
        exact = CameraShot(renderer, shot.data, viewpoint)
        assert resized.camera == exact.camera
        np.testing.assert_array_equal(resized.mask, exact.mask)
        np.testing.assert_allclose(image, render(exact, sample_appearance(0)), atol=2)


def test_a_flat_mesh_with_its_own_texture_coordinates_is_painted_like_a_box():
    corners = " ".join(
        f"{x} {y} {z}" for x in (-0.5, 0.5) for y in (-0.4, 0.4) for z in (-0.01, 0.01)
    )
    xml = f"""<mujoco><asset>
    <mesh name="slab" vertex="{corners}" texcoord="{"0 0 1 1 " * 4}"/></asset>
    <worldbody><camera name="above" pos="0 0 .8"/><geom {{}}/></worldbody></mujoco>"""
    appearance = sample_appearance(3, ["table"])
    checker = {"texture": {**appearance["table"]["scenery"][0]["texture"], "family": "checker"}}
    appearance["table"]["scenery"][0] |= checker
    statistics = []
    for geom in ('type="box" size=".5 .4 .01"', 'type="mesh" mesh="slab"'):
        scene = Scene(mujoco.MjSpec.from_string(xml.format(geom)))
        data = mujoco.MjData(scene.model)
        mujoco.mj_forward(scene.model, data)
        with Renderer(scene, 96, 96) as renderer:
            image = render(CameraShot(renderer, data, Viewpoint("above")), appearance).astype(float)
        statistics.append(
            [
                image.mean(),
                image.std(axis=(0, 1)).mean(),
                np.abs(np.diff(image, axis=0)).mean() + np.abs(np.diff(image, axis=1)).mean(),
            ]
        )
    assert statistics[0][1] > 5
    np.testing.assert_allclose(*statistics, rtol=0.25)


def test_rendering_goes_on_after_another_context_has_been_used(shot):
    before = render(shot, sample_appearance(0))
    with mujoco.Renderer(shot.renderer.scene.model, 32, 32) as theirs:
        theirs.render()
        np.testing.assert_array_equal(render(shot, sample_appearance(0)), before)


def test_a_protected_body_keeps_its_colour_while_the_rest_change(shot):
    scene = shot.renderer.scene
    kept, *others = sorted(shot.parts & set(scene.ids("object")))
    appearance = sample_appearance(3, ["materials", "table"])
    pattern = kind_of(scene.parts[kept].name)
    changed = (render(shot, appearance, protect=(pattern,)) != render(shot, {})).any(axis=-1)
    assert inside(shot, [kept]).sum() > 10
    assert not changed[inside(shot, [kept])].any()
    assert changed[inside(shot, others)].mean() > 0.9


@pytest.mark.parametrize(
    "viewpoint", [Viewpoint("front"), Viewpoint("wrist"), Viewpoint("left", True)]
)
def test_clutter_appears_and_never_covers_the_robot_or_an_object(shot, viewpoint):
    shot = CameraShot(shot.renderer, shot.data, viewpoint)
    randomizer = randomization.DomainRandomizer(TextureBank())
    masks = [
        randomizer.render(shot, sample_appearance(seed, ["clutter"])).mask for seed in range(25)
    ]
    assert all(np.array_equal(mask[shot.foreground], shot.mask[shot.foreground]) for mask in masks)
    assert np.mean([(mask != shot.mask).mean() for mask in masks]) > 0.004


def test_an_object_that_falls_off_the_table_changes_neither_lights_nor_background(shot):
    scene = shot.renderer.scene
    appearance = sample_appearance(1, ["lights", "background"])
    appearance["lights"]["spot"] = appearance["background"]["covers_floor"] = True
    views = []
    for place in ((0, 0, -0.1), (-2, 2, -0.7)):  # under the table, and far off on the floor
        shot.data.qpos[-7:-4] = place
        mujoco.mj_forward(scene.model, shot.data)
        views.append(
            render(CameraShot(shot.renderer, shot.data, Viewpoint("overhead")), appearance)
        )
    assert np.mean(views[0] != views[1]) < 0.01


def test_the_sensor_is_noisier_in_dim_light():
    appearance = sample_appearance(0)["sensor"] | {"auto_exposure": 1, "target_brightness": 0.5}
    dim, bright = (
        randomization.FACTORS["sensor"](TextureBank()).apply_to_image(
            np.full((64, 64, 3), level, np.uint8), appearance
        )[..., 1]
        for level in (40, 128)
    )
    assert dim.mean() == pytest.approx(bright.mean(), abs=1)
    assert dim.std() > 1.5 * bright.std()


@pytest.mark.parametrize(
    "lens",
    [
        'fovy="50"',
        'focal=".002 .002" sensorsize=".004 .002" principal=".0002 .0001" resolution="8 4"',
    ],
)
@pytest.mark.parametrize("fisheye", [False, True])
def test_the_recorded_camera_projects_a_ball_onto_its_mask(lens, fisheye):
    scene = Scene(mujoco.MjSpec.from_string(BALL.format(lens=lens)))
    data = mujoco.MjData(scene.model)
    mujoco.mj_forward(scene.model, data)
    with Renderer(scene, 500, 700) as renderer:  # larger than MuJoCo's default buffer
        shot = CameraShot(renderer, data, Viewpoint("camera 0", fisheye))
    seen = shot.camera
    ray = data.xpos[1] - seen["position"]
    across = np.array([np.cross(seen["forward"], seen["up"]) @ ray, -(ray @ seen["up"])])
    pixel = seen["principal"] + seen["focal"] * across / (ray @ seen["forward"])
    if fisheye:  # the distance from the middle is the focal length times the angle
        angle = np.arccos(ray @ seen["forward"] / np.linalg.norm(ray))
        pixel = seen["principal"] + seen["focal"] * angle * across / np.linalg.norm(across)
    assert camera.rays(seen, *pixel[:, None])[0] == pytest.approx(
        ray / np.linalg.norm(ray), abs=1e-5
    )
    rows, columns = np.nonzero(downsample_mask(shot.mask))
    assert pixel == pytest.approx((columns.mean() + 0.5, rows.mean() + 0.5), abs=0.6)


@pytest.mark.parametrize("family", [name for split in textures.FAMILIES.values() for name in split])
def test_a_texture_family_gives_varied_patterns(family):
    first, second = (textures.make_texture({"family": family, "seed": seed}, 64) for seed in (1, 2))
    assert first.shape == (64, 64, 3)
    assert first.std(axis=(0, 1)).max() > 2
    assert not np.array_equal(first, second)


def test_sampled_poses_keep_to_their_limits_and_out_of_each_other(user_scene):
    scene = mjcf.load_scene(user_scene)
    rng = np.random.default_rng(0)
    data = mujoco.MjData(scene.model)
    swings = []
    for _ in range(100):
        data.qpos[:] = sample_state(rng, scene, spread=1).qpos
        mujoco.mj_forward(scene.model, data)
        assert data.contact.dist.min(initial=0) > -0.004
        swings.append(np.degrees(data.qpos[0]))
    assert -60 <= min(swings) < -45
    assert 45 < max(swings) <= 60


def test_without_any_opengl_the_error_gives_the_line_to_run(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL")
    monkeypatch.setattr(gl, "_probe", gl._probe.__wrapped__)
    monkeypatch.setattr(gl, "_PROBE", "raise OSError('no libEGL')")
    monkeypatch.setattr(gl, "INSTALL_LINES", {"sh": "install mesa"})
    with pytest.raises(InvarError, match=r"no libEGL.*sudo sh -c 'install mesa'"):
        gl.find_backend()


def test_macos_leaves_mujoco_gl_unset_since_gymnasium_refuses_cgl(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    gl.GLBackend("cgl", "Apple M2").activate()
    assert os.environ == {}


@pytest.mark.parametrize(("version", "device"), [("4.2.0", "2"), ("3.3.0", "7")])
def test_workers_spread_over_the_visible_gpus_unless_the_user_chose_one(
    monkeypatch, version, device
):
    monkeypatch.setattr(gl.metadata, "version", lambda package: version)
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "2,5,7", "PATH": os.defpath})
    monkeypatch.setattr(gl, "_probe", lambda name: "NVIDIA H100")
    backend = gl.find_backend()
    assert backend.gpus == 3
    backend.activate(2)
    backend.activate(1)
    assert os.environ["MUJOCO_EGL_DEVICE_ID"] == device
