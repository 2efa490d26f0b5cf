import mujoco
import numpy as np
import pytest

from invar.errors import InvarError
from invar.sim.objects import surfaces
from invar.sim.objects.catalog import MORE_KINDS
from invar.sim.objects.household import COLORS, KINDS
from invar.sim.objects.shapes import Primitive
from invar.sim.objects.skins import SKINS, add_skin, object_color, object_texture
from invar.sim.render.decimate import HEAVY_FACES


def build(kind, seed):
    spec = mujoco.MjSpec()
    spec.option.timestep = 0.005
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=(1, 1, 0.02), pos=(0, 0, -0.02))
    body = spec.worldbody.add_body(name="thing", pos=(0, 0, 0.004))
    body.add_freejoint()
    shape = Primitive(spec, body, np.random.default_rng(seed), COLORS)
    kind(shape)
    return shape


def drawn_points(shape):
    """The vertices in cm, without the random scale that every object gets."""
    return np.vstack([np.reshape(m.uservert, (-1, 3)) for m in shape.spec.meshes]) / shape.scale


@pytest.mark.parametrize("kind", MORE_KINDS, ids=lambda kind: kind.__name__)
def test_a_kind_has_its_size_and_rests_on_the_table(kind):
    shape = build(kind, 0)
    points = drawn_points(shape)
    assert np.ptp(points, axis=0).max() == pytest.approx(kind.length, rel=1e-4)
    assert points[:, 2].min() == pytest.approx(0, abs=1e-4)
    assert not np.array_equal(points.round(3), drawn_points(build(kind, 1)).round(3))
    assert set(kind.skins) <= set(SKINS)
    model = shape.spec.compile()
    assert model.mesh_facenum.max() <= HEAVY_FACES
    assert model.nmeshface < 1000
    assert (model.mesh_texcoordnum > 0).all()
    assert 0.001 < model.body_mass[1] < 0.6
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 200)
    assert np.abs(data.qpos[:3]).max() < 0.02
    assert data.xmat[1, 8] > 0.9
    assert np.abs(data.qvel[:3]).max() < 0.02


def test_kinds_are_new_and_follow_their_seed():
    names = [kind.__name__ for kinds in (MORE_KINDS, *KINDS.values()) for kind in kinds]
    assert len(set(names)) == len(names)
    first, second = (drawn_points(build(MORE_KINDS[-1], 3)) for _ in range(2))
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    ("mesh", "volume"),
    [
        (surfaces.extruded(surfaces.rectangle(2, 3), 4), 24),
        (surfaces.sphere(60), 4 / 3 * np.pi),
        (surfaces.swept(np.array([(0.0, 0, 0), (3, 4, 0)]), np.ones(2), 60), 5 * np.pi),
    ],
)
def test_a_mesh_is_closed_and_faces_outwards(mesh, volume):
    assert np.linalg.det(mesh.vertices[mesh.faces] + 1).sum() / 6 == pytest.approx(volume, rel=0.01)


@pytest.mark.parametrize("family", SKINS)
def test_a_texture_is_mostly_its_own_color(family):
    for seed in range(6):
        color = object_color(np.random.default_rng(seed))
        texture = object_texture(np.random.default_rng(seed), 48, color, family)
        assert (texture.shape, texture.dtype) == ((48, 48, 3), np.uint8)
        assert (np.abs(texture / 255 - color).max(axis=2) < 0.2).mean() > 0.5
        assert texture.std(axis=(0, 1)).max() > 0.5


def test_colors_include_white_black_and_gray():
    rng = np.random.default_rng(0)
    colors = np.array([object_color(rng) for _ in range(400)])
    neutral = colors[np.ptp(colors, axis=1) < 0.08].mean(axis=1)
    assert (np.histogram(neutral, [0, 0.2, 0.8, 1])[0] > 25).all()
    assert len(neutral) < 200


@pytest.mark.parametrize(("size", "family"), [(0, None), (8, "velvet")])
def test_a_bad_texture_is_refused(size, family):
    with pytest.raises(InvarError, match="texture"):
        object_texture(np.random.default_rng(0), size, family=family)


@pytest.mark.parametrize(("kind", "mapping"), [(MORE_KINDS[1], "2D"), (KINDS["train"][1], "CUBE")])
def test_a_skin_covers_the_main_color_only(kind, mapping):
    shape = build(kind, 0)
    before = shape.spec.compile()
    is_main = np.isclose(before.geom_rgba, COLORS[0]).all(axis=1)
    add_skin(shape.spec, shape.body, shape.rng, kind)
    model = shape.spec.compile()
    assert np.array_equal(model.geom_matid == 0, is_main)
    assert model.tex_type[0] == getattr(mujoco.mjtTexture, f"mjTEXTURE_{mapping}")
    assert np.array_equal(model.body_mass, before.body_mass)
