import json
import shutil
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from PIL import Image

from invar.data.real.lerobot_writer import LeRobotWriter
from invar.data.real.twin import Twin
from invar.errors import InvarError
from invar.eval.sysid.pose import camera as camera_module
from invar.eval.sysid.pose.calibrate import PoseFitError, calibrate_pose
from invar.eval.sysid.pose.config import PoseConfig
from invar.eval.sysid.pose.pinhole import Pinhole
from invar.eval.sysid.pose.scene_file import export_scene
from invar.sim import mjcf
from tests.eval.sysid.pose import rig
from tests.helpers import recorded, run_cli

STEPS = 40
LAG = 1.5
TEN_AND_TEN = np.array([0.1, -0.1, 0.1, 0.058, 0.058, -0.058, 0])


def camera_of(scene, name, size=rig.SIZE):
    return Pinhole.from_model(mujoco.MjModel.from_xml_path(str(scene)), name, size)


def truth(name):
    return Pinhole.from_model(rig.spec().compile(), name, rig.SIZE)


def error_px(scene, name):
    """Over the space that the arm, or its hand, fills."""
    corners = ([-0.1, -0.25, 0], [0.3, 0.25, 0.4])
    if name == "wrist":
        corners = ([0.22, -0.04, -0.01], [0.28, 0.04, 0.01])
    points = np.random.default_rng(0).uniform(*corners, (100, 3))
    return truth(name).distance(camera_of(scene, name), points)


def write_scene(folder, steps, extra=""):
    cameras = {name: truth(name).moved(step) for name, step in steps.items()}
    (folder / "start.xml").write_text(export_scene(rig.spec(extra), cameras, folder))
    return folder / "start.xml"


@pytest.fixture(scope="module")
def frames(shared):
    def film(folder):
        states = rig.motion(np.arange(STEPS) - LAG)
        np.save(folder / "frames.npy", rig.film(states, ["side", "wrist"]))

    return np.load(shared("rig frames", film) / "frames.npy")


@pytest.fixture
def config(tmp_path, frames, monkeypatch):
    """Every second frame of the side camera as pictures, with the states that they show."""
    # None of these tests needs a wide search.
    monkeypatch.setattr("invar.eval.sysid.pose.search.SAMPLES", 5000)
    (tmp_path / "pictures").mkdir()
    for number, frame in enumerate(frames[::2, 0]):
        Image.fromarray(frame).save(tmp_path / "pictures" / f"{number}.png")
    np.save(tmp_path / "states.npy", rig.motion(np.arange(0, STEPS, 2) - LAG))
    scene = write_scene(tmp_path, {})
    return PoseConfig(scene, tmp_path / "pictures", ["side"], tmp_path / "states.npy", lag=0)


@pytest.mark.slow
def test_a_lerobot_dataset_with_a_late_video_and_a_wrist_camera_becomes_a_twin(tmp_path, frames):
    states = rig.motion(np.arange(STEPS))
    logged = np.column_stack([np.degrees(states[:, :3]), states[:, 3] / 0.04 * 100])
    columns = {"observation.state": [f"{name}.pos" for name in rig.JOINTS]}
    writer = LeRobotWriter(
        folder=tmp_path / "data",
        robot="arm",
        task="wave",
        fps=10,
        cameras=["top", "wrist"],
        size=rig.SIZE,
        columns=columns,
    )
    for episode, half in enumerate(np.split(frames, 2)):
        writer.add_videos(episode, list(half.swapaxes(0, 1)))
    writer.finish([{"observation.state": half} for half in np.split(logged, 2)])
    steps = {
        "side": TEN_AND_TEN + np.eye(7)[6] * 0.12,
        "wrist": TEN_AND_TEN * [0.5, 0.5, 0.5, 0.1, 0.1, 0.1, 0],
    }
    scene = write_scene(tmp_path, steps, rig.CUBE)
    assert min(error_px(scene, name) for name in steps) > 10

    out = tmp_path / "my twin é"
    cameras = ["--camera", "wrist", "--camera", "top=side"]
    inputs = ["--mjcf", scene, "--real", tmp_path / "data", "--units", "degrees"]
    output = run_cli("calibrate", "pose", *inputs, *cameras, "--out", out)

    twin = Twin.open(out)
    assert error_px(twin.scene, "side") < 1.5
    assert error_px(twin.scene, "wrist") < 1.5
    assert "focal" in twin.metadata["cameras"]["wrist"]["held"]
    side = twin.metadata["cameras"]["side"]
    assert side["focal"] == pytest.approx(truth("side").focal, rel=0.06)
    assert side["lag"] == pytest.approx(LAG, abs=0.15)
    assert twin.episodes.tolist() == ["0"] * 20 + ["1"] * 20
    rows = list(twin.frames["side"])
    assert 0 not in rows and 20 not in rows, "these show a moment before the log starts"
    late = [row for row in rows if row % 20 > 1]
    assert twin.qpos[late, :5] == pytest.approx(rig.motion(np.array(late) - LAG), abs=0.03)
    assert np.abs(twin.read("side", [9], rig.SIZE) - frames[9, 0].astype(int)).mean() < 6
    assert "leave out 1 joints (cube)" in output
    assert str(tmp_path) not in (out / "twin.json").read_text() + twin.scene.read_text()
    assert (np.asarray(Image.open(out / "overlay.png")) == (0, 255, 0)).all(axis=2).any()


@pytest.mark.slow
def test_a_real_camera_is_found_from_ten_centimeters_and_degrees(tmp_path, monkeypatch):
    # Decimating the meshes would take longer than the fit.
    monkeypatch.setattr("invar.eval.sysid.pose.rendering.MESH_TOLERANCE_M", 0)
    source = Twin.open(recorded("twins/med7-theatre"))
    size = source.frame_size("cam")
    real = camera_of(source.scene, "cam", size)
    start = {"cam": real.moved(TEN_AND_TEN)}
    (tmp_path / "start.xml").write_text(export_scene(mjcf.load_spec(source.scene), start, tmp_path))
    frames = source.folder / "frames" / "cam"
    config = PoseConfig(tmp_path / "start.xml", frames, ["cam"], source.folder / "qpos.npy")
    record = calibrate_pose(config, tmp_path / "twin")

    shutil.rmtree(tmp_path / "assets")
    twin = Twin.open(tmp_path / "twin")
    points = np.random.default_rng(0).uniform([-0.3, -0.3, 0], [0.3, 0.3, 1], (100, 3))
    assert real.distance(camera_of(twin.scene, "cam", size), points) < 3
    assert record.cameras["cam"].held == {"lag": "the recording does not identify it"}
    assert np.array_equal(twin.qpos, source.qpos)
    assert np.array_equal(twin.episodes, source.episodes)


@pytest.mark.slow
def test_wrong_states_leave_an_overlay_and_no_twin(tmp_path, config, monkeypatch):
    monkeypatch.setattr(camera_module, "ATTEMPTS", camera_module.ATTEMPTS[:1])
    monkeypatch.setattr("invar.eval.sysid.pose.fit.SEARCH_ROUNDS", 1)
    np.save(tmp_path / "shuffled.npy", np.random.default_rng(0).permutation(np.load(config.states)))
    out = tmp_path / "twin"
    with pytest.raises(PoseFitError, match="'side' failed"):
        calibrate_pose(replace(config, states=tmp_path / "shuffled.npy"), out)
    assert (out / "overlay.png").exists()
    assert len(list(out.glob("samples/side/*.jpg"))) == 6
    assert json.loads((out / "unfinished.json").read_text())["cameras"]["side"]["problem"]
    with pytest.raises(InvarError, match=r"has no scene\.xml"):
        Twin.open(out)

    (out / "notes.txt").write_text("mine")
    calibrate_pose(replace(config, calibrated=[]), out)
    assert len(Twin.open(out).frames["side"]) == 20
    assert (out / "notes.txt").exists()
    assert not (out / "samples").exists()


def test_points_start_a_camera_that_faces_the_other_way(tmp_path, config):
    scene = write_scene(tmp_path, {"side": np.array([0, 2.5, 0, 1, 0, -1, 0])})
    model = rig.spec().compile()
    lines = ["frame,point,x,y"]
    for frame, name in [(0, "corner"), (2, "tip"), (7, "tip"), (12, "tip"), (18, "tip")]:
        position = mjcf.posed(model, np.load(config.states)[frame]).site(name).xpos
        x, y = truth("side").project(position[None])[0].round() + frame % 3
        lines.append(f"{frame},{name},{x},{y}")
    (tmp_path / "points.csv").write_text("\n".join(lines))
    config = replace(config, mjcf=scene, points=tmp_path / "points.csv", keep_focal=True)
    record = calibrate_pose(config, tmp_path / "twin")
    assert error_px(tmp_path / "twin" / "scene.xml", "side") < 1.5
    assert record.cameras["side"].focal == pytest.approx(truth("side").focal, rel=1e-5)


def test_a_calibrated_camera_is_kept_even_if_it_is_wrong(tmp_path, config):
    scene = write_scene(tmp_path, {"side": TEN_AND_TEN})
    config = replace(config, mjcf=scene, calibrated=["side"], lag=None, max_frames=5)
    out = tmp_path / "twin"
    record = calibrate_pose(config, out)
    points = np.random.default_rng(0).uniform(-0.2, 0.2, (20, 3))
    assert camera_of(scene, "side").distance(camera_of(out / "scene.xml", "side"), points) < 0.01
    assert np.array_equal(Twin.open(out).qpos, np.load(config.states))
    assert "taken as it is, but its outlines" in record.warnings[0]
    assert list(Twin.open(out).frames["side"]) == [2, 6, 10, 14, 18]

    written = (out / "scene.xml").stat().st_mtime_ns
    assert calibrate_pose(config, out) == record
    assert (out / "scene.xml").stat().st_mtime_ns == written
    with pytest.raises(InvarError, match="max_frames was 5 and is now 6"):
        calibrate_pose(replace(config, max_frames=6), out)


def test_a_calibrated_camera_still_gets_its_lag(tmp_path, config):
    np.save(config.states, rig.motion(np.arange(0, STEPS, 2) - LAG + 6))
    record = calibrate_pose(replace(config, calibrated=[], lag=None), tmp_path / "twin")
    assert record.cameras["side"].lag == pytest.approx(3, abs=0.1)


def test_a_camera_that_sees_nothing_fails(tmp_path, config):
    scene = write_scene(tmp_path, {"side": np.array([0, np.pi, 0, 0, 0, 0, 0])})
    with pytest.raises(PoseFitError, match="sees too little"):
        calibrate_pose(replace(config, mjcf=scene), tmp_path / "twin")


@pytest.mark.parametrize(
    ("change", "out", "message"),
    [
        ({"cameras": ["sied"]}, "twin", "Did you mean 'side'"),
        ({"cameras": ["side", "wrist"]}, "twin", "repeats a camera"),
        ({"calibrated": ["wrist"]}, "twin", "No --camera names"),
        ({"states": None}, "twin", "Give --states"),
        ({}, "pictures/twin", "within the recording"),
        ({}, ".", "already holds other files"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, config, change, out, message):
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InvarError, match=message):
        calibrate_pose(replace(config, **change), tmp_path / out)
    assert set(tmp_path.rglob("*")) == before


def test_a_new_attempt_does_not_delete_its_own_scene(tmp_path, config):
    (tmp_path / "unfinished.json").write_text("{}")
    scene = config.mjcf.rename(tmp_path / "scene.xml")
    with pytest.raises(InvarError, match="would replace"):
        calibrate_pose(replace(config, mjcf=scene), tmp_path)
    assert scene.exists()


@pytest.mark.slow
def test_a_joint_offset_is_named_and_a_finished_twin_is_verified(tmp_path, config):
    states = np.load(config.states)
    np.save(config.states, states + np.radians([0, 0, 8, 0, 0]))
    with pytest.raises(PoseFitError, match=r"'elbow' .* too high.* --offsets elbow=-[678]\."):
        calibrate_pose(config, tmp_path / "twin")
    corrected = replace(config, offsets=["elbow=-8"], calibrated=[])
    calibrate_pose(corrected, tmp_path / "twin")
    twin = Twin.open(tmp_path / "twin")
    assert twin.qpos == pytest.approx(states)
    twin.frames["side"][3].unlink()
    with pytest.raises(InvarError, match="has 19 of its 20 frames"):
        calibrate_pose(corrected, tmp_path / "twin")
