import numpy as np
import pytest
import shapely
from gymnasium.utils.env_checker import check_env

import invar
from invar.sim.envs.pusht import planning, tee
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer


@pytest.fixture
def env():
    return invar.make_env("pusher", "pusht")


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_it_is_gym_pushts_physics(env):
    check_env(env, skip_render_check=True)
    env.reset(seed=783958)
    assert env.physics.get_obs()[2:] == pytest.approx([231.162, 332.927, 4.229], abs=1e-3)
    corners = env.physics.get_keypoints(env.physics._block_shapes)
    ours = tee.to_arena(tee.OUTLINE, env.physics.get_obs()[2:])
    assert np.linalg.norm(ours[:, None] - corners, axis=-1).min(axis=1).max() < 1e-6


def test_the_block_is_rendered_where_it_is(env):
    env.reset(seed=783958)
    with Renderer(env.scene, 256, 256) as renderer:
        camera = renderer.set_state(env.data, Viewpoint("fixed", orbit=env.fixed_view))
        mask = renderer.mask()[::2, ::2]
    part = [part.name for part in env.scene.parts].index("tee")
    pixels = np.argwhere(mask == part)[:, ::-1] + 0.25
    points = 256 + (pixels - 128) * (camera["position"][2] - 0.02) / camera["focal"] / tee.MM
    block = shapely.Polygon(tee.to_arena(tee.OUTLINE, env.physics.get_obs()[2:]))
    assert shapely.distance(block, shapely.points(points)).max() < 3
    assert shapely.MultiPoint(points).convex_hull.area > 0.9 * block.convex_hull.area


def test_the_planners_arc_is_the_engines(env):
    point = np.array([40.0, 0])
    inwards = np.array([0, 1.0])
    env.reset(options={"reset_to_state": [240, 185, 200, 200, 0]})
    engine = env.physics
    before = env.physics.get_obs()[2:]
    for _ in range(600):  # the pusher keeps to its spot, and moves 0.1 px along the normal
        pose = engine.get_obs()[2:]
        engine.agent.position = tuple(
            tee.to_arena(point - tee.PUSHER_RADIUS * inwards * 0.999, pose)
        )
        engine.agent.velocity = tuple(10 * tee.rotate(inwards, pose[2]))
        engine.space.step(0.01)
    expected = planning.compose(before, planning.arcs(point, inwards, np.array(60), 3000))
    assert (
        planning.pose_error(engine.get_obs()[2:], expected)
        < 2
        < 20
        < planning.pose_error(before, expected)
    )


def test_the_expert_succeeds_through_its_actions_alone(env):
    env.reset(seed=3)
    actions = []
    for action in env.expert():
        actions.append(action)
        if any(env.step(action)[2:4]):
            break
    env.reset(seed=3)
    *_, last = (env.step(action)[4] for action in actions)
    assert last["success"]
    assert last["coverage"] > 0.95
