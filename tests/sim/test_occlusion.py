import mujoco
import numpy as np
import pytest

from invar.sim.randomization import CameraShot, DomainRandomizer, TextureBank
from invar.sim.render import decimate
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer
from invar.sim.scene import Scene

CUBE = " ".join(f"{x} {y} {z}" for x in (-0.05, 0.05) for y in (-0.05, 0.05) for z in (-0.05, 0.05))


def floating_cubes(light):
    """Most are out of any one view, and many of those throw a shadow into it."""
    places = np.random.default_rng(0).uniform((-0.8, -0.8, 0.05), (0.8, 0.8, 0.9), (40, 3))
    cubes = "".join(
        f'<body pos="{x} {y} {z}"><freejoint/><geom type="mesh" mesh="cube"/></body>'
        for x, y, z in places
    )
    xml = f"""<mujoco><statistic extent="1"/><asset><mesh name="cube" vertex="{CUBE}"/></asset>
    <worldbody><light pos=".6 0 2" dir="-.3 0 -1" {light}/>
    <geom type="plane" size="3 3 1" pos="0 0 -.7"/>
    <geom type="box" size=".7 .7 .02" pos="0 0 -.02"/>{cubes}</worldbody></mujoco>"""
    return Scene(mujoco.MjSpec.from_string(xml))


@pytest.mark.parametrize("light", ['directional="true"', 'cutoff="60"'])
def test_culling_and_reused_masks_change_no_pixel(light, monkeypatch):
    scene = floating_cubes(light)
    data = scene.pose(scene.model.qpos0)
    randomizer = DomainRandomizer(TextureBank())
    rng = np.random.default_rng(0)
    shots = [
        (
            Viewpoint("orbit", index == 0, [*rng.uniform(-0.6, 0.6, 2), 0, 0.6, 45 * index, -40]),
            randomizer.sample(rng, "train"),
        )
        for index in range(8)
    ]
    drawn = []
    render = mujoco.mjr_render

    def count_and_render(rect, mjv_scene, context):
        geoms = mjv_scene.geoms[: mjv_scene.ngeom]
        drawn.append(sum(geom.type == int(mujoco.mjtGeom.mjGEOM_MESH) for geom in geoms))
        render(rect, mjv_scene, context)

    def render_all():
        drawn.clear()
        with Renderer(scene, 48, 64) as renderer:
            views = [
                view
                for viewpoint, appearance in shots
                for view in randomizer.render_views(
                    CameraShot(renderer, data, viewpoint), [appearance]
                )
            ]
        return views, sum(drawn)

    monkeypatch.setattr(mujoco, "mjr_render", count_and_render)
    quick, fewer = render_all()
    monkeypatch.setattr(Renderer, "_known_buffers", lambda _: [])
    plain, every = render_all()
    assert every == 40 * 4 * len(shots)
    assert fewer < 0.6 * every
    for ours, expected in zip(quick, plain, strict=True):
        np.testing.assert_array_equal(ours.mask, expected.mask)
        np.testing.assert_array_equal(ours.image, expected.image)


def test_the_distance_to_a_triangle_is_that_to_the_nearest_of_its_points():
    rng = np.random.default_rng(0)
    triangles = rng.normal(size=(40, 3, 3))
    points = triangles.mean(axis=1) + 0.6 * rng.normal(size=(40, 3))
    steps = range(101)
    weights = np.array([(a, b, 100 - a - b) for a in steps for b in steps if a + b <= 100]) / 100
    expected = np.linalg.norm(weights @ triangles - points[:, None], axis=-1).min(axis=1)
    distances = decimate._distance_to_triangles(points, triangles)
    np.testing.assert_allclose(distances, expected, atol=0.015)
