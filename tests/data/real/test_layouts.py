"""Folders as people really have them. Each is read rightly, or refused with patterns that work."""

import io
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from invar import InvarError
from invar.data.real.recording import open_recording
from invar.eval.sysid.pose.config import PoseConfig
from invar.eval.sysid.pose.synced import open_synced_recording
from tests.data.real.tools import frame, numbers_in, write_pictures, write_video

VARIED = (6, 11, 17, 8, 14, 20, 24, 28)
TWO = ("front", "wrist")
SERIALS = ("24400334", "18026681", "28813166")
ALOHA = ("cam_high", "cam_left_wrist", "cam_right_wrist")
DROID = ("exterior_image_1_left", "exterior_image_2_left", "wrist_image_left")
DATES = ("2024-05-01_10-00-07", "2024-05-01_10-03-41", "2024-05-02_09-15-00")
TASKS = ("pick_red_cube", "stack", "open_drawer")

# How the lengths go: the same for an episode's cameras, the same for all, or all different.
STEP, SAME, APART = "in step", "same", "apart"
READ = [
    ("ep{e:04}_{c}.mp4", range(3), TWO, STEP),
    ("ep{e:04}_{c}.mp4", range(3), TWO, SAME),
    ("ep{e:04}_{c}.mp4", range(3), TWO, APART),
    ("{c}_{e}.mp4", range(3), TWO, STEP),
    ("{c}_{e}.mp4", range(3), TWO, SAME),
    ("{c}_{e:03}.mp4", range(3), ("top", "side"), APART),
    ("{c}_{e:03}.mp4", range(1, 7), ("wrist",), APART),
    ("{c}_{e:03}.mp4", range(1, 7), ("wrist",), SAME),
    ("{c}_{e}.mp4", range(6), ("wrist_cam",), SAME),
    ("{c}.mp4", [0], TWO, SAME),
    ("{c}.mp4", [0], ("cam0", "cam1"), SAME),
    ("{e}.mp4", DATES, ("",), SAME),
    ("{e}_{c}.mp4", DATES, TWO, SAME),
    ("{c}_{e}.mp4", DATES, SERIALS, STEP),
    ("{e}/recordings/MP4/{c}.mp4", DATES, SERIALS, STEP),
    ("ep{e}/{c}.mp4", range(3), SERIALS, STEP),
    ("ep{e}/{c}.mp4", range(3), SERIALS, SAME),
    ("ep{e}/{c}.mp4", range(3), ("video0", "video2"), STEP),
    ("ep{e}/{c}.mp4", range(2), ("zed_left", "zed_right", "realsense_wrist"), STEP),
    ("ep{e}/{c}.mp4", range(2), ("depth_cam_rgb", "front"), STEP),
    ("ep{e}_{c}.mp4", range(2), ("left", "right"), SAME),
    ("ep{e}{c}.mp4", range(3), ("cam0", "cam1"), SAME),
    ("episode_{e}_{c}.mp4", range(2), ALOHA, SAME),
    ("episode_{e}/{c}.mp4", range(2), DROID, STEP),
    ("{c}/episode_{e:06}.mp4", range(2), ("cam_1", "cam_2"), APART),
    ("{c}/{e}.mp4", range(3), ("zed", "kinect"), STEP),
    ("{c}/{e}.mp4", range(3), ("camera_032622070359", "camera_141722071426"), SAME),
    ("chunk-000/{c}/episode_{e:06}.mp4", range(2), [f"observation.images.{c}" for c in TWO], SAME),
    ("val/{e:04}/{c}.mp4", range(3), ("0", "2"), STEP),
    ("{e}_{c}.mp4", TASKS, TWO, STEP),
    ("{e}_{c}.mp4", TASKS, TWO, SAME),
    ("{e}_{c}.mp4", ("pick_cube_1", "pick_cube_2", "stack_1"), ALOHA, STEP),
    ("{e}.mp4", [f"push_{s}/{n}" for s in ("left", "right") for n in range(3)], ("",), APART),
    ("{e}/{c}.mp4", [f"push_{s}/ep{n}" for s in ("left", "right") for n in range(2)], TWO, SAME),
    ("{e}.mp4", [f"{s}/demo{n}" for s in ("train", "val") for n in range(2)], ("",), SAME),
    ("{e}.mp4", ("seg_01", "seg_02", "intro"), ("",), APART),
    ("{e}.mp4", TASKS, ("",), APART),
    ("GX01{e:04}.MP4", range(41, 44), ("",), APART),
    ("ep{e}/{c}/{n}.png", range(2), TWO, SAME),
    ("{c}/{e}/frame_{n:05}.png", range(2), TWO, STEP),
    ("ep{e}/{n:04}_{c}.png", range(2), ("cam0", "cam1"), STEP),
    ("ep{e}/{c}_{n}.png", range(2), SERIALS, STEP),
    ("ep{e}_{c}_{n}.png", range(2), TWO, SAME),
    ("ep{e}/step_{n}/{c}.png", range(2), TWO, STEP),
    ("run{e}/{n:03}_17145576{n:02}.25.png", range(2), ("",), SAME),
    ("run{e}/IMG_20240501_1200{n:02}.png", range(2), ("",), APART),
]
REFUSED = [
    ("{c}.mp4", [0], ("a", "b"), SAME),
    ("{c}.mp4", [0], ("left", "right"), APART),
    ("{c}/{e}.mp4", range(3), ("push_left", "push_right"), SAME),
    ("{c}/ep{e}.mp4", range(3), ("zed", "kinect"), SAME),
    ("{c}/ep{e}.mp4", range(3), SERIALS[:2], APART),
    ("ep{e}/{c}.mp4", range(3), ("0", "1"), APART),
    ("{e}_{c}.mp4", TASKS, ("a", "b"), SAME),
    ("ep{e}/{c}.mp4", range(2), ("left/wrist", "left/top", "right/wrist", "right/top"), STEP),
    ("ep{e}/{c}.mp4", range(2), ("exterior_1", "exterior_2", "wrist_1"), STEP),
    ("{e}_{c}.mp4", DATES, ("zed", "oak"), APART),
    ("{c}/ep{e}.mp4", range(3), ("cam001", "cam002"), SAME),
    ("trial{e}_{c}.mp4", range(3), ("zed", "oak"), APART),
    ("{c}_{n}.png", [0], ("zed", "kinect"), SAME),
    ("{c}_{e}.mp4", range(3), ("table", "wrist"), APART),
]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Write a layout. Returns its folder, and each camera's lengths in the order of episodes."""

    @cache
    def encoded(count):
        if count:
            return write_video(tmp_path_factory.mktemp("v") / "a.mp4", range(count)).read_bytes()
        Image.fromarray(frame(0)).save(picture := io.BytesIO(), "PNG")
        return picture.getvalue()

    def write(template, episodes, cameras, timing):
        folder = tmp_path_factory.mktemp("rig")
        lengths = {camera: [] for camera in cameras}
        for row, episode in enumerate(episodes):
            for column, camera in enumerate(cameras):
                index = {STEP: row, SAME: 0, APART: row * len(cameras) + column}[timing]
                count = VARIED[index % len(VARIED)]
                lengths[camera].append(count)
                is_video = "{n" not in template
                for number in range(1 if is_video else count):
                    path = folder / template.format(e=episode, c=camera, n=number)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(encoded(count * is_video))
        return folder, {camera: sorted(counts) for camera, counts in lengths.items()}

    return write


def lengths_of(recording):
    return {c: sorted(clip.count for clip in recording.clips_of(c)) for c in recording.cameras}


def offered(error):
    return [open_recording(Path(text)) for text in re.findall(r"\n  '(.+)' for", str(error))]


@pytest.mark.parametrize("layout", READ, ids=lambda layout: f"{layout[0]}-{layout[3]}")
def test_a_layout_that_names_or_lengths_settle_is_read(build, layout):
    folder, expected = build(*layout)
    recording = open_recording(folder)
    assert lengths_of(recording) == expected
    assert len({clip.episode for clip in recording.clips}) == len(layout[1])


@pytest.mark.parametrize("layout", REFUSED, ids=lambda layout: f"{layout[0]}-{layout[3]}")
def test_a_layout_with_two_readings_is_refused_with_a_pattern_for_each(build, layout):
    folder, expected = build(*layout)
    with pytest.raises(InvarError, match="cameras or episodes") as caught:
        open_recording(folder)
    *as_cameras, as_episodes = map(lengths_of, offered(caught.value))
    assert sorted(expected.values()) in [sorted(reading.values()) for reading in as_cameras]
    assert as_episodes == {"": sorted(count for counts in expected.values() for count in counts)}


def test_cameras_at_other_rates_are_not_taken_for_episodes(tmp_path):
    for camera, rate in (("realsense", 1), ("logitech", 2)):
        for episode, count in enumerate(VARIED[:4]):
            (tmp_path / camera).mkdir(exist_ok=True)
            write_video(tmp_path / f"{camera}/{episode:03}.mp4", [0] * (rate * count))
    with pytest.raises(InvarError, match="cameras or episodes") as caught:
        open_recording(tmp_path)
    lengths = lengths_of(offered(caught.value)[0])
    assert lengths == {"realsense": [6, 8, 11, 17], "logitech": [12, 16, 22, 34]}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    order=st.permutations(["{e}", "{c}"]),
    separator=st.sampled_from("/_- "),
    episode=st.sampled_from(["ep{}", "episode_{:04}", "{:03}", "take {}", "2024-05-0{}"]),
    count=st.integers(2, 5),
    cameras=st.sampled_from([TWO, ALOHA, SERIALS, ("cam0", "cam1"), ("zed", "oak"), ("a", "b")]),
    timing=st.sampled_from([STEP, SAME]),
)
def test_cameras_that_run_together_are_never_mixed(
    build, order, separator, episode, count, cameras, timing
):
    episodes = [episode.format(number + 1) for number in range(count)]
    folder, expected = build(f"{separator.join(order)}.mp4", episodes, cameras, timing)
    try:
        readings = [open_recording(folder)]
    except InvarError as error:
        assert timing == SAME
        readings = offered(error)
    assert expected in map(lengths_of, readings)


def test_states_go_to_episodes_by_number_and_a_partial_match_is_refused(build):
    folder, _ = build("ep_{e:03}.mp4", [1, 2], [""], SAME)
    config = PoseConfig(Path(), folder, ("front",), folder / "log.csv")
    config.states.write_text("episode,pan\n" + "2,0.2\n" * 6 + "1,0.1\n" * 6)
    stream = open_synced_recording(config).streams["front"]
    assert [clip.episode for clip in stream.clips] == ["ep_002", "ep_001"]
    config.states.write_text("episode,pan\n" + "ep_002,0.2\n" * 6 + "ep_003,0.1\n" * 6)
    with pytest.raises(InvarError, match="but not 'ep_001'"):
        open_synced_recording(config)


def test_frame_sizes_that_follow_a_name_keep_it_from_passing_as_episodes(tmp_path):
    for index, name in enumerate(["zed/1", "zed/2", "oak/1", "oak/2"]):
        (tmp_path / name).mkdir(parents=True)
        for number in range(VARIED[index]):
            shape = (48, 80) if "zed" in name else (40, 40)
            Image.fromarray(frame(number, shape)).save(tmp_path / name / f"{number}.png")
    with pytest.raises(InvarError, match="the cameras oak, zed"):
        open_recording(tmp_path)


def test_what_was_understood_and_every_skipped_file_are_printed(tmp_path, capsys):
    for episode, count in (("ep1", 6), ("ep2", 9)):
        write_video(tmp_path / episode / "front.MTS", range(count), format="mpegts")
        write_video(tmp_path / episode / "wrist.ts", range(count))
    write_pictures(tmp_path, ["thumbnail.tiff"])
    (tmp_path / "ep1/raw.svo").write_bytes(b"")
    Image.fromarray(np.full((8, 8), 900, np.uint16)).save(tmp_path / "ep1/tof.png")
    assert lengths_of(open_recording(tmp_path)) == {"front": [6, 9], "wrist": [6, 9]}
    printed = capsys.readouterr().err
    assert (
        "camera wrist: 2 of 2 episodes (ep1, ep2), 6 to 9 frames each, stored at 80x64" in printed
    )
    for line in ("thumbnail.tiff: a still", "raw.svo: not a format", "tof.png: one channel"):
        assert line in printed
    open_recording(tmp_path / "{episode}/{camera}.ts")
    assert "such as ep1/front.MTS: not in the pattern" in capsys.readouterr().err


def test_heic_tiff_and_depth_of_the_same_name_are_told_by_their_formats(tmp_path):
    pytest.importorskip("pillow_heif").register_heif_opener()
    write_pictures(tmp_path / "a", ["0.jpg", "1.HEIC", "2.tif"])
    for number in range(3):
        Image.fromarray(np.full((8, 8), 900, np.uint16)).save(tmp_path / f"a/{number}.png")
    (clip,) = open_recording(tmp_path / "a").clips
    assert numbers_in(clip) == [0, 1, 2]
    first, *rest = (Image.fromarray(frame(number)) for number in range(5))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=rest)
    (clip,) = open_recording(tmp_path / "stack.tif").clips
    assert numbers_in(clip) == [0, 1, 2, 3, 4]
