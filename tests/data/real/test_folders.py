from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from invar import InvarError
from invar.data.real import sampling
from invar.data.real.cameras import choose_camera, pair_cameras
from invar.data.real.clips import PictureClip, content_digest
from invar.data.real.positions import gripper_positions
from invar.data.real.recording import Recording, open_recording
from tests.data.real.tools import frame, numbers_in, write_pictures
from tests.helpers import recorded


def layout(recording):
    return {(clip.episode, clip.camera): clip.count for clip in recording.clips}


@pytest.mark.parametrize(
    ("name", "cameras", "clips", "problems"),
    [
        ("franka-one-rig", ["0", "2"], 26, 0),
        ("droid-many-rigs", ["0", "1"], 22, 0),
        ("twins/franka-desk", ["left", "right"], 2, 0),
        ("so101-clip", [""], 1, 0),
        ("hands-clips", [""], 3, 0),
        ("robot-clip-masks", [""], 1, 0),
        ("rgbd-bins", [""], 2, 0),
        ("lerobot-v21-cr5", ["top"], 10, 0),
        ("so101-wrist-av1", ["follower_wrist"], 3, 7),
        ("lerobot-tiny-synthetic", None, None, 0),
        ("textures-cc0", [""], None, 0),
        ("backgrounds-cc0", [""], None, 0),
    ],
)
def test_every_real_set_opens_as_it_is(name, cameras, clips, problems):
    recording = open_recording(recorded(name))
    assert recording.cameras == cameras or not cameras
    assert len(recording.clips) == clips or not clips
    assert len(recording.problems) == problems
    for clip in recording.clips[:: max(1, len(recording.clips) // 6)]:
        (last,) = clip.read([clip.count - 1])
        assert (last.ndim, last.shape[2], last.dtype) == (3, 3, "uint8")


def test_pictures_as_people_save_them_are_one_clip_in_natural_order(tmp_path):
    folder = tmp_path / "mes données"
    (folder / "__MACOSX").mkdir(parents=True)
    Image.fromarray(frame(0)).convert("L").save(folder / "IMG 1.JPG")
    Image.fromarray(frame(1)).convert("RGBA").save(folder / "IMG 2.png")
    Image.fromarray(frame(2)).convert("P").save(folder / "IMG 10.PNG")
    write_pictures(folder, ["masks/IMG 1.png", "IMG 1.mask.png"], first=99)
    (folder / "._IMG 1.JPG").write_bytes(b"a resource fork")
    (clip,) = open_recording(folder).clips
    assert numbers_in(clip) == [0, 1, 2]


@pytest.mark.parametrize(
    "pattern",
    [
        "{episode}/{camera}/{n}.png",
        "{camera}/{episode}/{n}.png",
        "{episode}/{camera}_{n:03}.png",
        "{episode}_{camera}_{n}.png",
    ],
)
def test_episodes_and_cameras_are_told_apart(tmp_path, pattern):
    expected = {(e, c): n for e, n in (("ep1", 3), ("ep2", 6)) for c in ("front", "wrist")}
    for (episode, camera), count in expected.items():
        names = [pattern.format(episode=episode, camera=camera, n=n) for n in range(count)]
        write_pictures(tmp_path, names)
    assert layout(open_recording(tmp_path)) == expected


def with_cameras(*cameras):
    return Recording(Path("x"), [PictureClip("e", camera, 1, 10, []) for camera in cameras], [])


def test_a_camera_that_cannot_be_inferred_is_asked_for_with_the_choices():
    real = with_cameras("0", "2")
    sim = with_cameras("front", "wrist")
    with pytest.raises(InvarError, match="--camera: 0, 2"):
        choose_camera(real, None)
    with pytest.raises(InvarError, match=r"\(0, 2\).*\(front, wrist\).*--camera 0=front"):
        pair_cameras(real, sim, [])
    with pytest.raises(InvarError, match="Did you mean 'wrist'"):
        pair_cameras(real, sim, ["2=wirst"])
    assert pair_cameras(real, sim, ["0=front", "2=wrist"]) == {"0": "front", "2": "wrist"}
    assert pair_cameras(with_cameras("top", "wrist"), sim, []) == {"wrist": "wrist"}
    assert pair_cameras(with_cameras(""), sim, ["front"]) == {"": "front"}


def test_a_camera_that_neither_side_has_is_refused():
    sim = with_cameras("front", "wrist")
    with pytest.raises(InvarError, match="no camera 'top'"):
        pair_cameras(with_cameras(""), sim, ["top"])
    with pytest.raises(InvarError, match="no camera 'top'"):
        pair_cameras(with_cameras(""), with_cameras(""), ["top"])
    with pytest.raises(InvarError, match="--camera wrist=front"):
        pair_cameras(with_cameras("wrist"), sim, ["front"])
    with pytest.raises(InvarError, match="one, unnamed"):
        choose_camera(with_cameras(""), "front")


def test_a_cameras_name_may_hold_an_equals_sign():
    real = with_cameras("id=1", "id=2")
    assert pair_cameras(real, real, ["id=2"]) == {"id=2": "id=2"}
    assert pair_cameras(real, with_cameras("f=8", "top"), ["id=1=f=8"]) == {"id=1": "f=8"}


@given(st.lists(st.integers(2, 300), min_size=1, max_size=8), st.integers(1, 200))
def test_reference_and_held_out_frames_never_meet(lengths, limit):
    clips = [PictureClip(f"ep{n}", "", count, 10, []) for n, count in enumerate(lengths)]
    sides = []
    for spans in sampling.split_reference(clips):
        frames = [
            (s.clip.episode, n) for s in sampling.subsample_spans(spans, limit) for n in s.numbers
        ]
        assert len(set(frames)) == len(frames) == min(limit, len(sampling.span_labels(spans))) > 0
        sides.append(frames)
    reference, held_out = sides
    if len(clips) == 1:
        assert max(reference) < min(held_out)
    else:
        assert not dict(reference).keys() & dict(held_out).keys()


def test_gripper_positions_are_found_beside_real_videos():
    recording = open_recording(recorded("franka-one-rig"))
    positions = gripper_positions(recording, recording.clips_of("0"))
    assert len(positions) == 13
    for clip, rows in positions.items():
        assert rows.shape in ((clip.count, 3), (clip.count - 1, 3))
        assert 0.2 < rows[:, 0].mean() < 0.9  # in front of the arm
    with pytest.raises(InvarError, match="has 'pose'"):
        gripper_positions(recording, recording.clips_of("0"), "pose")


def test_timestamps_are_in_the_order_of_time_and_any_changed_picture_shows(tmp_path):
    write_pictures(tmp_path, ["9.75.png", "10.0.png", "10.25.png", "10.5.png", "11.png"])
    before = open_recording(tmp_path)
    fingerprint = before.fingerprint
    assert numbers_in(before.clips[0]) == [0, 1, 2, 3, 4]
    write_pictures(tmp_path, ["10.25.png"], first=9)
    assert open_recording(tmp_path).fingerprint != fingerprint


def test_a_clip_still_has_the_hash_that_earlier_calibrations_name_it_by():
    # Commit 692b614 gave these.
    for name, digest in (
        ("so101-clip", "b70e45a5400b4221"),
        ("photos-cluttered", "fe38d9a63dbf2cfb"),
        ("lerobot-tiny-synthetic/lerobotv2-image", "bceb9ce13bfeb07e-cam"),
    ):
        assert open_recording(recorded(name)).clips[-1].earlier_digest() == digest


def test_a_change_in_the_middle_of_a_large_file_changes_the_digest(tmp_path):
    content = bytearray(2**24 + 1)
    (path := tmp_path / "a.mp4").write_bytes(content)
    before = content_digest([path])
    content[2**23] = 1
    path.write_bytes(content)
    assert content_digest([path]) != before


def test_two_series_in_step_are_not_run_together(tmp_path):
    write_pictures(tmp_path, [f"{name}_{n}.png" for name in ("zed", "d435i") for n in range(6)])
    with pytest.raises(InvarError, match="cameras or episodes"):
        open_recording(tmp_path)
