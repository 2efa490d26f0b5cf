from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invar.errors import InvarError
from invar.eval.sysid.pose.config import PoseConfig
from invar.eval.sysid.pose.joints import to_states
from invar.eval.sysid.pose.logs import JointLog, read_episodes, read_log
from invar.eval.sysid.pose.points import Correspondence, camera_from_points, read_points
from invar.eval.sysid.pose.rectify import Rectifier
from invar.eval.sysid.pose.synced import open_synced_recording
from invar.eval.sysid.pose.trajectory import Trajectory
from tests.data.real.tools import number_of, write_pictures, write_video
from tests.eval.sysid.pose import rig

MODEL = rig.spec(rig.CUBE).compile()
STATES = rig.motion(np.arange(6))


def open_synced(folder, states="states.npy", cameras=("side",), real="real", **options):
    config = PoseConfig(Path(), folder / real, cameras, states and folder / states, **options)
    return open_synced_recording(config)


def frame_numbers(stream):
    """The number that is drawn in the frame of each row."""
    return dict(zip(stream.rows.tolist(), map(number_of, stream.read(stream.rows)), strict=True))


@given(st.permutations(range(4)), st.sampled_from(["{}", "{}.pos", "main_{}"]), st.booleans())
def test_named_columns_go_to_their_joints_in_any_order(order, spelling, in_degrees):
    values = STATES[:, :4] * ([180 / np.pi] * 3 + [1] if in_degrees else 1)
    names = [spelling.format(rig.JOINTS[column]) for column in order]
    log = JointLog(Path("log"), values[:, order], names)
    states = to_states(log, MODEL, units="degrees" if in_degrees else None)
    assert states.qpos[:, :5] == pytest.approx(STATES)
    assert (states.qpos[:, 5:] == MODEL.qpos0[5:]).all()
    assert states.is_known.tolist() == [True] * 5 + [False]


def test_an_equality_is_followed_from_either_side():
    states = to_states(JointLog(Path("log"), STATES[:, [0, 4]]), MODEL, ["pan", "finger"])
    assert states.qpos[:, 3] == pytest.approx(STATES[:, 4])


def test_lerobots_percent_has_a_gripper_from_0_to_100():
    values = np.array([[-100, 0, 50, 0], [100, 0, 0, 100.0]])
    log = JointLog(Path("log"), values, rig.JOINTS, is_lerobot=True)
    qpos = to_states(log, MODEL, units="percent").qpos
    assert qpos[:, :4] == pytest.approx(np.array([[-2, 0, 1, 0], [2, 0, 0, 0.04]]))


@pytest.mark.parametrize(
    ("values", "names", "joints", "message"),
    [
        (STATES[:, :3], (), (), "Name them in order with --joints"),
        (STATES, (), ["pan"], "--joints names 1"),
        (STATES[:, :2], ["pan", "Pan"], (), "Two columns"),
        (STATES[:, :3] * 50, rig.JOINTS[:3], (), "degrees or a percentage"),
        (np.zeros((3, 12)), (), (), "not a unit quaternion"),
    ],
)
def test_states_that_cannot_be_placed_are_refused(values, names, joints, message):
    with pytest.raises(InvarError, match=message):
        to_states(JointLog(Path("log"), values, names), MODEL, joints)


def test_a_spreadsheets_table_keeps_its_joints_and_episodes(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(
        "\ufeffTime (s);Frame;lift;pan;Episode;Image\r\n"
        "0;0;0,5;1;4.0;0.jpg\r\n0,1;1;0,25;2;5.0;1.jpg\r\n"
    )
    log = read_log(path)
    assert log.names == ["lift", "pan"]
    assert log.values.tolist() == [[0.5, 1], [0.25, 2]]
    assert log.episodes.tolist() == ["4", "5"]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("3\n3\n4\n", ["3", "3", "4"]),
        ("episode\n3\n3\n4\n", ["3", "3", "4"]),
        ("My runs\nEpisode,\npick,\npick,\nplace,\n", ["pick", "pick", "place"]),
        ("pick\n1\n1\n", ["pick", "1", "1"]),
        ("pick\npick\nplace\n", ["pick", "pick", "place"]),
        ("3.000000000000000000e+00\n" * 3, ["3", "3", "3"]),
    ],
)
def test_episode_labels(tmp_path, text, labels):
    (tmp_path / "labels.txt").write_text(text)
    assert read_episodes(tmp_path / "labels.txt", 3).tolist() == labels
    with pytest.raises(InvarError, match="for 5 states"):
        read_episodes(tmp_path / "labels.txt", 5)


def test_sub_folders_are_episodes(tmp_path):
    write_pictures(
        tmp_path / "real", ["ep2/0.png", "ep2/1.png", *(f"ep10/{n}.png" for n in "0123")]
    )
    np.save(tmp_path / "states.npy", STATES)
    recording = open_synced(tmp_path)
    assert recording.episodes.tolist() == ["ep2"] * 2 + ["ep10"] * 4
    assert frame_numbers(recording.streams["side"]) == {row: row for row in range(6)}


def test_episodes_are_matched_by_name_and_a_spare_frame_is_dropped(tmp_path):
    write_video(tmp_path / "real" / "ep1.mp4", [10, 11, 12])
    write_video(tmp_path / "real" / "ep2.mp4", [20, 21])
    (tmp_path / "log.csv").write_text("episode,pan\nep2,0\nep2,0\nep1,0\nep1,0\n")
    assert frame_numbers(open_synced(tmp_path, "log.csv").streams["side"]) == {
        0: 20,
        1: 21,
        2: 10,
        3: 11,
    }


def test_a_folder_of_states_has_a_file_for_each_episode(tmp_path):
    write_video(tmp_path / "real" / "ep1.mp4", [0, 1])
    write_video(tmp_path / "real" / "ep2.mp4", [2, 3, 4, 5])
    (tmp_path / "logs").mkdir()
    np.save(tmp_path / "logs" / "run9.npy", STATES[:2])
    np.save(tmp_path / "logs" / "run10.npy", STATES[2:])
    recording = open_synced(tmp_path, "logs")
    assert np.array_equal(recording.log.values, STATES)
    assert frame_numbers(recording.streams["side"]) == {row: row for row in range(6)}


def test_one_video_takes_its_episodes_from_a_file(tmp_path):
    write_video(tmp_path / "clip.mp4", range(6))
    np.save(tmp_path / "states.npy", STATES)
    np.save(tmp_path / "labels.npy", [5, 5, 5, 2, 2, 2])
    recording = open_synced(tmp_path, real="clip.mp4", episodes=tmp_path / "labels.npy")
    assert "".join(recording.episodes) == "555222"
    np.save(tmp_path / "labels.npy", [5, 5, 2, 2, 5, 5])
    with pytest.raises(InvarError, match="episode 5 are not consecutive"):
        open_synced(tmp_path, real="clip.mp4", episodes=tmp_path / "labels.npy")
    np.save(tmp_path / "states.npy", STATES[:3])
    with pytest.raises(InvarError, match=r"has 6 frames, but .* has 3 rows"):
        open_synced(tmp_path, real="clip.mp4")


@pytest.mark.parametrize("real", [".", "frames", "frames/left"])
@pytest.mark.parametrize("states", [None, "qpos.npy"])
def test_a_twins_frames_keep_their_rows_and_episodes(tmp_path, real, states):
    write_pictures(tmp_path / "frames", ["left/0001.png", "left/0004.png", "right/0000.png"])
    (tmp_path / "scene.xml").write_text("<mujoco/>")
    np.save(tmp_path / "qpos.npy", STATES)
    np.save(tmp_path / "episodes.npy", [6, 6, 6, 9, 9, 9])
    recording = open_synced(tmp_path, states, ["left"], real)
    assert frame_numbers(recording.streams["left"]) == {1: 0, 4: 1}
    assert "".join(recording.episodes) == "666999"


def test_points_are_read_by_the_names_of_their_columns(tmp_path):
    (tmp_path / "points.csv").write_text("Y;X;Point;Camera;Frame\n1,5;2;tip;wrist;7\n")
    points = read_points(tmp_path / "points.csv", ["side", "wrist"])
    assert points == {"wrist": [Correspondence(2, 7, "tip", 2, 1.5)]}


GOOD = "0,corner,80,110\n0,base,50,90\n0,tip,110,50\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD, "needs one column named 'frame'"),
        ("frame,point,x,y\n" + GOOD, "has 3 distinct points"),
        ("frame,point,x,y\n" + GOOD + "1,tipp,5,5", "Line 5 .* Did you mean 'tip'"),
        ("frame,point,x,y\n" + GOOD + "6,tip,5,5", "Count frames from 0 to 5"),
        ("frame,point,x,y\n" + GOOD + "1.5,tip,5,5", "Give a whole number"),
        ("frame,point,x,y\n" + GOOD + "1,tip,161,5", "outside the 160x120 frames"),
        ("frame,point,x,y\n" + GOOD + "1,tip,nan,5", "outside the 160x120 frames"),
        ("frame,point,x,y\n" + GOOD + "0,fore,60,30\n0,base,150,5", "No camera agrees"),
        ("camera,frame,point,x,y\ntop,0,tip,1,1", "no --camera names"),
    ],
)
def test_bad_points_are_named(tmp_path, text, message):
    path = tmp_path / "points.csv"
    path.write_text(text)
    model = rig.spec().compile()
    rectifier = Rectifier.from_model(model, "side", rig.SIZE, False)
    with pytest.raises(InvarError, match=message):
        points = read_points(path, ["side"])["side"]
        camera_from_points(path, points, rectifier, Trajectory(model, STATES, np.zeros(6)), 0, 0)


def test_a_pose_log_may_state_its_units_and_place_an_object(tmp_path):
    header = "LIFT (deg),q_pan,gripper_mm,x,y,z,qx,qy,qz,qw"
    (tmp_path / "log.csv").write_text(f"Run 3\n{header}\n90,.5,20,1,2,3,.6,0,0,.8\n")
    qpos = to_states(read_log(tmp_path / "log.csv"), MODEL).qpos
    assert qpos[0] == pytest.approx([0.5, np.pi / 2, 0, 0.02, 0.02, 1, 2, 3, 0.8, 0.6, 0, 0])
