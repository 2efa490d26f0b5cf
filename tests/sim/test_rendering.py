import json

import mujoco
import numpy as np
import pytest

from invar import InvarError
from invar.sim import appearance, camera, gl, mjcf, tabletop
from invar.sim.appearance import textures
from invar.sim.appearance.factor import Shot
from invar.sim.renderer import Renderer, shrink_mask
from invar.sim.robots import ROBOTS
from invar.sim.scene import Scene

BALL = """<mujoco><worldbody><camera pos=".1 -1 .5" xyaxes="1 .1 0 0 .4 1" {lens}/>
<body pos=".25 .1 .2"><freejoint/><geom size=".02"/></body></worldbody></mujoco>"""


@pytest.fixture
def shot():
    table = tabletop.Tabletop(np.random.default_rng(0), ROBOTS["builtin"], "train")
    table.scatter(4)
    scene = table.compile()
    data = mujoco.MjData(scene.model)
    mujoco.mj_forward(scene.model, data)
    with Renderer(scene, 96, 96) as renderer:
        yield Shot(renderer, data, camera.fixed(scene.model, scene.model.camera("front").id))


def draw(shot, seed, only=appearance.FACTORS):
    fixed = set(appearance.FACTORS) - set(only)
    return appearance.draw(np.random.default_rng(seed), shot.renderer.scene, "train", fixed)


def test_a_view_comes_back_from_its_record_whatever_was_drawn_between(shot):
    record = json.loads(json.dumps(draw(shot, 0)))
    clean, first = appearance.render(shot, {}), appearance.render(shot, draw(shot, 0))
    for seed in range(1, 40):  # hundreds of texture uploads
        assert not np.array_equal(appearance.render(shot, draw(shot, seed)), first)
        np.testing.assert_array_equal(shot.renderer.mask(), shot.mask)
    np.testing.assert_array_equal(appearance.render(shot, record), first)
    np.testing.assert_array_equal(appearance.render(shot, {}), clean)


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
    clean = appearance.render(shot, {}).astype(int)
    change = np.abs(appearance.render(shot, draw(shot, 3, [factor])) - clean).max(axis=-1)

    def inside(role):
        return np.isin(shot.mask, shot.renderer.scene.ids(role)).reshape(96, 2, 96, 2).all((1, 3))

    assert all(change[inside(role)].mean() > 3 for role in changes)
    assert all(change[inside(role)].max() == 0 for role in keeps)


def test_the_sensor_is_noisier_in_dim_light(shot):
    drawn = draw(shot, 0)["sensor"] | {"auto_exposure": 1, "target_brightness": 0.5}
    dim, bright = (
        appearance.FACTORS["sensor"].develop(np.full((64, 64, 3), level, np.uint8), drawn)[..., 1]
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
def test_the_recorded_camera_projects_a_ball_onto_its_mask(lens):
    scene = Scene(mujoco.MjSpec.from_string(BALL.format(lens=lens)))
    data = mujoco.MjData(scene.model)
    mujoco.mj_forward(scene.model, data)
    with Renderer(scene, 500, 700) as renderer:  # larger than MuJoCo's default buffer
        shot = Shot(renderer, data, camera.fixed(scene.model, 0))
    seen = shot.camera
    ray = data.xpos[1] - seen["position"]
    across = np.array([np.cross(seen["forward"], seen["up"]) @ ray, -(ray @ seen["up"])])
    pixel = seen["principal"] + seen["focal"] * across / (ray @ seen["forward"])
    rows, columns = np.nonzero(shrink_mask(shot.mask))
    assert pixel == pytest.approx((columns.mean() + 0.5, rows.mean() + 0.5), abs=0.6)


@pytest.mark.parametrize("family", [name for split in textures.FAMILIES.values() for name in split])
def test_a_texture_family_gives_varied_patterns(family):
    first, second = (textures.make_texture({"family": family, "seed": seed}, 64) for seed in (1, 2))
    assert first.shape == (64, 64, 3)
    assert first.std(axis=(0, 1)).max() > 2
    assert not np.array_equal(first, second)


def test_sampled_poses_keep_to_their_limits_and_out_of_each_other(user_scene):
    scene, rng = mjcf.load_scene(user_scene), np.random.default_rng(0)
    data, swings = mujoco.MjData(scene.model), []
    for _ in range(100):
        data.qpos[:] = mjcf.sample_pose(rng, scene, spread=1)
        mujoco.mj_forward(scene.model, data)
        assert data.contact.dist.min(initial=0) > -0.004
        swings.append(np.degrees(data.qpos[0]))
    assert -60 <= min(swings) < -45
    assert 45 < max(swings) <= 60


def test_without_any_opengl_the_error_gives_the_line_to_run(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL")
    monkeypatch.setattr(gl, "_PROBE", "raise OSError('no libEGL')")
    monkeypatch.setattr(gl, "INSTALL_LINES", {"sh": "install mesa"})
    with pytest.raises(InvarError, match=r"no libEGL.*sudo sh -c 'install mesa'"):
        gl.find_backend()
