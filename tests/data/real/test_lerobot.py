import json
import shutil

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from invar import InvarError
from invar.data.real.joint_logs import open_log
from invar.data.real.positions import gripper_positions
from invar.data.real.recording import open_recording
from tests.data.real.tools import numbers_in, write_pictures, write_video
from tests.helpers import recorded

KEY = "observation.images.front"
LENGTHS = (12, 9, 15)
STARTS = (0, 12, 21)


def write_v3(folder, **listed):
    """Three episodes in one video and two tables. `listed` replaces columns of the metadata."""
    numbers = np.arange(sum(LENGTHS))
    episodes = np.repeat(range(3), LENGTHS)
    joints = {"dtype": "float32", "names": ["a.pos", "b.pos"]}
    info = {
        "codebase_version": "v3.0",
        "fps": 10,
        "total_episodes": 3,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        "features": {
            KEY: {"dtype": "video"},
            "action": joints,
            "observation.state": {"names": ["b.pos", "a.pos", "ee.x", "ee.y", "ee.z"]},
        },
    }
    rows = pyarrow.table(
        {
            "episode_index": episodes,
            "frame_index": numbers - np.repeat(STARTS, LENGTHS),
            "timestamp": numbers * 0.37,
            "action": [[n, -n] for n in numbers.tolist()],
            "observation.state": [[-n, n, n / 100, 0, 1] for n in numbers.tolist()],
        }
    )
    metadata = {
        "episode_index": range(3),
        "length": LENGTHS,
        "dataset_from_index": STARTS,
        "data/chunk_index": [0, 0, 0],
        "data/file_index": [0, 0, 1],
        f"videos/{KEY}/chunk_index": [0, 0, 0],
        f"videos/{KEY}/file_index": [0, 0, 0],
        f"videos/{KEY}/from_timestamp": np.float32(STARTS) / 10,
    }
    tables = {
        "data/chunk-000/file-000": rows[: STARTS[2]],
        "data/chunk-000/file-001": rows[STARTS[2] :],
        "meta/episodes/chunk-000/file-000": pyarrow.table(metadata | listed),
    }
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(table, folder / f"{name}.parquet")
    (folder / "meta/info.json").write_text(json.dumps(info), "utf-8-sig")
    write_video(folder / "videos" / KEY / "chunk-000/file-000.mp4", numbers, "libsvtav1")
    return folder


@pytest.mark.parametrize(
    "listed", [{}, {"dataset_from_index": [0, 0, 0]}, {"data/file_index": [1, 1, 7]}]
)
def test_frames_and_rows_stay_in_step_whatever_ranges_and_files_are_listed(tmp_path, listed):
    recording = open_recording(write_v3(tmp_path, **listed))
    log = open_log(tmp_path)
    positions = gripper_positions(recording, recording.clips)
    assert (recording.cameras, recording.problems) == (["front"], [])
    for clip, motion, start, length in zip(
        recording.clips, log.motions, STARTS, LENGTHS, strict=True
    ):
        expected = list(range(start, start + length))
        assert numbers_in(clip) == motion.command[:, 0].tolist() == expected
        assert motion.position.tolist() == motion.command.tolist()  # matched by name
        assert motion.times == pytest.approx(np.arange(length) / 10)
        assert 100 * positions[clip][:, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("listed", "problem"),
    [
        ({f"videos/{KEY}/file_index": [0, 0, 1]}, "file-001.mp4 is missing"),
        ({f"videos/{KEY}/from_timestamp": [0, 1.2, 0]}, "file-000.mp4 is listed for episode 2"),
        ({f"videos/{KEY}/from_timestamp": [0, 1.2, 3]}, "file-000.mp4 has 36 frames"),
        ({"length": [12, 9, 17]}, "file-001.parquet has 15 rows of episode 2, not 17"),
    ],
)
def test_metadata_that_the_files_contradict_is_reported_by_file(tmp_path, listed, problem):
    recording = open_recording(write_v3(tmp_path, **listed))
    assert [clip.episode for clip in recording.clips] == ["0", "1"]
    assert problem in recording.problems[0]


def edit_info(folder, **fields):
    path = folder / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | fields))


@pytest.mark.parametrize(
    ("template", "key", "folder"),
    [
        ("videos/{video_key}/chunk-{shard:03d}/file-{file:03d}.mp4", KEY, KEY),
        ("videos/{camera}/chunk-{chunk_index}/{0}.mp4", KEY, "front"),
        (None, "observation/images/front", "observation_images_front"),
    ],
)
def test_videos_are_found_however_paths_and_keys_are_spelled(tmp_path, template, key, folder):
    (write_v3(tmp_path) / "videos" / KEY).rename(tmp_path / "videos" / folder)
    edit_info(
        tmp_path, video_path=template, data_path="{shard}", features={key: {"dtype": "video"}}
    )
    recording = open_recording(tmp_path)
    assert (recording.cameras, recording.problems) == (["front"], [])
    assert [numbers_in(clip, [0]) for clip in recording.clips] == [[start] for start in STARTS]


def test_videos_that_are_a_frame_short_are_used(tmp_path):
    write_v3(tmp_path, **{f"videos/{KEY}/from_timestamp": [0, 1.1, 1.9]})
    write_video(tmp_path / "videos" / KEY / "chunk-000/file-000.mp4", range(33))
    recording = open_recording(tmp_path)
    assert [(clip.start, clip.count) for clip in recording.clips] == [(0, 11), (11, 8), (19, 14)]
    assert recording.problems == [f"{tmp_path} has videos of {KEY} that lack their last frame"]


@pytest.mark.parametrize("flag", ["is_depth_map", "video.is_depth_map"])
def test_depth_goes_by_the_flag_and_not_by_the_name(tmp_path, capsys, flag):
    videos = write_v3(tmp_path, **{"videos/depth_cam_rgb/from_timestamp": [0, 1.2, 2.1]}) / "videos"
    for name in ("tof", "depth_cam_rgb"):
        shutil.copytree(videos / KEY, videos / name)
    color = {"dtype": "video"}
    edit_info(tmp_path, features={"tof": color | {"info": {flag: True}}, "depth_cam_rgb": color})
    assert [clip.camera for clip in open_recording(tmp_path).clips] == 3 * ["depth_cam_rgb"]
    assert "Skipping tof" in capsys.readouterr().err


def test_pictures_that_a_table_only_names_count_in_the_fingerprint(tmp_path):
    for file in (write_v3(tmp_path) / "data").rglob("*.parquet"):
        table = parquet.read_table(file)
        cells = pyarrow.array([{"bytes": b"", "path": "a.png"}] * len(table))
        parquet.write_table(table.append_column(KEY, cells), file)
    edit_info(tmp_path, features={KEY: {"dtype": "image"}})
    fingerprints = set()
    for number in (3, 500):
        write_pictures(tmp_path, ["a.png"], number)
        recording = open_recording(tmp_path)
        assert numbers_in(recording.clips[1], [2]) == [number]
        fingerprints.add(recording.fingerprint)
    assert len(fingerprints) == 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"fps": float("inf")}, "fps is not a number above 0"),
        ({"total_episodes": "3", "features": {KEY: {"dtype": "mp4"}}}, "front no dtype of video"),
    ],
)
def test_a_field_of_the_info_that_cannot_be_used_is_named(tmp_path, fields, cause):
    edit_info(write_v3(tmp_path), **fields)
    with pytest.raises(InvarError, match=cause):
        open_recording(tmp_path)


def test_a_damaged_table_costs_only_its_own_episodes(tmp_path):
    table = write_v3(tmp_path) / "data/chunk-000/file-000.parquet"
    table.write_bytes(table.read_bytes()[:100])
    log = open_log(tmp_path)
    assert [motion.name for motion in log.motions] == ["episode 2"]
    assert [line.split(" is damaged")[0] for line in log.problems] == [str(table)]


def test_a_real_incomplete_dataset_names_each_missing_file():
    recording = open_recording(recorded("so101-wrist-av1"))
    assert {clip.episode: clip.count for clip in recording.clips} == {"0": 775, "3": 762, "4": 1}
    missing = [line.removesuffix(" is missing").split("/")[-1] for line in recording.problems]
    assert sorted(missing) == sorted(
        [f"episode_00000{n}.parquet" for n in range(5)] + [f"episode_00000{n}.mp4" for n in (1, 2)]
    )
    with pytest.raises(InvarError, match=r"no motion[\s\S]*episode_000004\.parquet is missing"):
        open_log(recording.path)


def test_a_real_dataset_whose_timestamps_drift_has_a_frame_for_each_row():
    folder = recorded("lerobot-v21-cr5")
    rows = [parquet.read_metadata(path).num_rows for path in sorted(folder.rglob("*.parquet"))]
    assert [clip.count for clip in open_recording(folder).clips] == rows
    with pytest.raises(InvarError, match="not joint positions"):
        open_log(folder)


@pytest.mark.parametrize("name", ["lerobotv2", "lerobotv2-image", "lerobotv3"])
def test_another_projects_fixtures_give_every_frame(name):
    folder = recorded("lerobot-tiny-synthetic") / name
    recording = open_recording(folder)
    info = json.loads((folder / "meta/info.json").read_text())
    clips = recording.clips_of(recording.cameras[0])
    assert sum(len(list(clip.read(range(clip.count)))) for clip in clips) == info["total_frames"]


def test_an_unknown_version_and_a_lost_listing_are_refused(tmp_path):
    info = write_v3(tmp_path) / "meta/info.json"
    shutil.rmtree(tmp_path / "meta/episodes")
    with pytest.raises(InvarError, match="meta/episodes is missing"):
        open_recording(tmp_path)
    info.write_bytes(info.read_bytes().replace(b"v3.0", b"v4.0"))
    with pytest.raises(InvarError, match=r"version v4\.0, and invar reads v2\.0"):
        open_recording(tmp_path)
