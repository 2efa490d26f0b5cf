import shutil

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from invar.errors import InvarError
from invar.eval.sysid.pose.contours import find_contours
from invar.eval.sysid.pose.pinhole import Pinhole
from invar.eval.sysid.pose.points import solve_pnp
from invar.eval.sysid.pose.rectify import Rectifier
from invar.eval.sysid.pose.rendering import PinholeRenderer
from invar.eval.sysid.pose.scene_file import export_scene
from invar.eval.sysid.pose.trajectory import Trajectory
from invar.sim import mjcf
from invar.sim.scene import Scene
from tests.eval.sysid.pose import rig
from tests.helpers import WEDGE

SEEDS = st.integers(0, 2**32 - 1)
BALL = """<mujoco><worldbody><camera name="cam" pos=".1 -.05 1" euler="4 -6 20" {}/>
<body pos="{} {} {}"><freejoint/><geom size=".05"/><site name="center"/></body></worldbody>
<sensor><camprojection site="center" camera="cam"/></sensor></mujoco>"""
OFF_CENTER = (
    'resolution="160 120" sensorsize=".004 .003" focalpixel="140 140" principalpixel="9 -6"'
)


@given(SEEDS)
def test_projection_agrees_with_mujocos_sensor(seed):
    rng = np.random.default_rng(seed)
    point = rng.uniform(-0.4, 0.4, 3)
    lens = f'resolution="160 120" fovy="{rng.uniform(20, 100)}"'
    model = mujoco.MjModel.from_xml_string(BALL.format(lens, *point))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    camera = Pinhole.from_model(model, "cam", rig.SIZE)
    pixels = camera.project(point[None])
    assert pixels[0] == pytest.approx(data.sensordata, abs=1e-3)
    assert camera.unproject(pixels, camera.depth(point[None]))[0] == pytest.approx(point)


def rendered_center(model, size):
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    with mujoco.Renderer(model, *size) as renderer:
        renderer.update_scene(data, "cam")
        frame = renderer.render()
    return frame, center_of(frame)


def center_of(frame):
    return np.array(ndimage.center_of_mass(np.asarray(frame)[..., 0] > 8))[::-1] + 0.5


def test_an_exported_camera_is_the_one_that_mujoco_renders(tmp_path):
    point = np.array([[0.2, 0.1, 0]])
    spec = mujoco.MjSpec.from_string(BALL.format(OFF_CENTER, *point[0]))
    camera = Pinhole.from_model(spec.compile(), "cam", rig.SIZE).moved(np.full(7, 0.05))
    model = mujoco.MjModel.from_xml_string(export_scene(spec, {"cam": camera}, tmp_path))
    assert rendered_center(model, rig.SIZE)[1] == pytest.approx(camera.project(point)[0], abs=0.4)


def test_contours_lie_on_the_surface_and_face_outwards():
    center = np.array([0.1, 0.05, 0.5])
    scene = Scene(mujoco.MjSpec.from_string(BALL.format(OFF_CENTER, *center)))
    camera = Pinhole.from_model(scene.model, "cam", rig.SIZE).moved(np.full(7, 0.02))
    with PinholeRenderer(scene, "cam", rig.SIZE) as renderer:
        contours = find_contours(renderer.depth_image(scene.model.qpos0, camera), 0)
    assert len(contours) > 40
    assert np.linalg.norm(contours.points - center, axis=1) == pytest.approx(0.05, abs=0.003)
    outwards = camera.project(contours.points) - camera.project(center[None])
    cosines = (outwards * contours.normals).sum(axis=1) / np.linalg.norm(outwards, axis=1)
    assert cosines.min() > 0.9


def test_squashed_frames_get_square_pixels():
    point = np.array([[0.3, 0.1, 0]])
    lens = OFF_CENTER.replace("140 140", "110 140")
    model = mujoco.MjModel.from_xml_string(BALL.format(lens, *point[0]))
    frame, _ = rendered_center(model, rig.SIZE)
    rectifier = Rectifier.from_model(model, "cam", rig.SIZE, trust_intrinsics=True)
    assert rectifier.camera.size == (120, 204)
    assert center_of(rectifier(frame)) == pytest.approx(rectifier.camera.project(point)[0], abs=0.5)
    with pytest.raises(InvarError, match="calibrated for 160x120, but its frames are 120x120"):
        Rectifier.from_model(model, "cam", (120, 120), trust_intrinsics=True)


def test_declared_distortion_is_removed():
    model = mujoco.MjModel.from_xml_string(
        BALL.format(OFF_CENTER + ' distortion="-.3 .1 .01 -.02"', 0, 0, 0)
    )
    rectifier = Rectifier.from_model(model, "cam", rig.SIZE, trust_intrinsics=False)
    principal = np.array([71, 66])
    # By OpenCV's formula, (0.5, -0.3) has r^2 = 0.34 and a radial factor of 0.90956.
    distorted = np.array([0.45478 - 0.003 - 0.0168, -0.272868 + 0.0052 + 0.006])
    y, x = np.indices(rig.SIZE) + 0.5
    left, top = principal + 140 * distorted
    frame = np.dstack([255 * (np.hypot(x - left, y - top) < 3)] * 3).astype(np.uint8)
    assert center_of(rectifier(frame)) == pytest.approx(principal + np.array([70, -42]), abs=0.5)


@settings(max_examples=2)
@given(SEEDS)
def test_pnp_finds_any_pose(seed):
    rng = np.random.default_rng(seed)
    start = Pinhole.from_model(rig.spec().compile(), "side", rig.SIZE)
    camera = start.moved(np.append(rng.normal(size=6) * 2, 0))
    pixels = rng.uniform((0, 0), (160, 120), (5, 2))
    points = camera.unproject(pixels, rng.uniform(0.5, 1.5, 5))
    assert solve_pnp(start, points, pixels).position == pytest.approx(camera.position, abs=1e-3)


@given(st.floats(-4, 4), st.floats(-4, 4))
def test_a_renumbered_frame_is_within_half_a_frame_of_its_state(lag, shared_lag):
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><joint type="slide"/><geom size="1"/></body></worldbody></mujoco>'
    )
    episodes = np.repeat([7, 3], 15)
    clock = np.arange(30.0) + 1000 * episodes
    trajectory = Trajectory(model, clock[:, None], episodes)
    rows = trajectory.renumber(np.arange(30), lag, shared_lag)
    assert len(rows) >= 12
    assert len(set(rows.values())) == len(rows)
    states = trajectory.delayed(shared_lag)[list(rows.values()), 0]
    assert states == pytest.approx(clock[list(rows)] - lag, abs=0.5001)


def test_pauses_get_few_of_the_frames():
    qpos = rig.motion(np.r_[np.zeros(800), np.arange(200)])
    trajectory = Trajectory(rig.spec().compile(), qpos, np.zeros(1000))
    assert (trajectory.spread_by_motion(np.arange(1000), 40) >= 800).sum() > 30


def test_an_exported_scene_stands_alone(tmp_path):
    source = tmp_path / "source"
    (source / "parts").mkdir(parents=True)
    (source / "wedge.obj").write_text(WEDGE)
    (source / "parts" / "wedge.obj").write_text(WEDGE.replace("80", "50"))
    (source / "parts" / "part.xml").write_text(
        """<mujoco><asset><mesh file="wedge.obj"/></asset><worldbody><body name="part"><joint/>
        <geom type="mesh" mesh="wedge"/></body></worldbody></mujoco>"""
    )
    (source / "scene.xml").write_text(
        f"""<mujoco><compiler meshdir="{source}"/><asset><mesh file="wedge.obj"/>
        <model name="part" file="parts/part.xml"/></asset>
        <worldbody><geom type="mesh" mesh="wedge"/>
        <frame pos="1 0 0" euler="0 0 40"><camera name="cam" euler="10 20 30"/></frame>
        <body><attach model="part" body="part" prefix="a/"/></body></worldbody></mujoco>"""
    )
    before = mjcf.load_spec(source / "scene.xml").compile()
    camera = Pinhole.from_model(before, "cam", rig.SIZE).moved(np.full(7, 0.1))
    text = export_scene(mjcf.load_spec(source / "scene.xml"), {"cam": camera}, tmp_path)
    (tmp_path / "scene.xml").write_text(text)
    shutil.rmtree(source)
    after = mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml"))
    assert "source" not in text
    assert after.mesh_vert == pytest.approx(before.mesh_vert)
    assert after.cam_pos[0] == pytest.approx(camera.position, abs=1e-4)
    assert abs(after.cam_quat[0] @ camera.quaternion) == pytest.approx(1)
