import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invar import InvarError
from invar.data.real import video
from invar.data.real.recording import open_recording
from tests.data.real.tools import frame, number_of, numbers_in, write_video
from tests.helpers import recorded

COUNT = 40


@pytest.fixture(
    scope="module",
    params=[("h264", "MP4"), ("libsvtav1", "mp4"), ("libvpx-vp9", "webm"), ("mjpeg", "avi")],
    ids=lambda kind: kind[0],
)
def clip(request, tmp_path_factory):
    codec, suffix = request.param
    path = write_video(tmp_path_factory.mktemp("é") / f"my: take.{suffix}", range(COUNT), codec)
    (clip,) = open_recording(path).clips
    return clip


@given(st.lists(st.integers(0, COUNT - 1), min_size=1, max_size=6).map(sorted))
def test_any_choice_of_frames_gives_just_those(clip, requested):
    assert clip.count == COUNT
    assert numbers_in(clip, requested) == requested


def test_frames_are_counted_and_not_timed(tmp_path):
    times = np.cumsum(np.random.default_rng(0).integers(1, 20, COUNT)).tolist()
    (clip,) = open_recording(write_video(tmp_path / "a.mkv", range(COUNT), times=times)).clips
    assert numbers_in(clip, [3, 22, 39]) == [3, 22, 39]


def test_seeking_in_real_av1_gives_what_decoding_from_the_start_does():
    path = next(recorded("lerobot-v21-cr5").rglob("episode_000001.mp4"))
    requested = [0, 17, 18, 41]
    with av.open(str(path)) as file:
        assert "av1" in file.streams.video[0].codec_context.codec.long_name.lower()
        plain = [
            x.to_ndarray(format="rgb24") for n, x in enumerate(file.decode()) if n in requested
        ]
    np.testing.assert_array_equal(list(video.read_frames(path, requested)), plain)


def test_a_phones_rotation_is_applied(tmp_path):
    path = write_video(tmp_path / "a.mp4", [5] * 3)
    content = bytearray(path.read_bytes())
    at = content.index(b"tkhd") + 44  # the track's display matrix: a quarter turn clockwise
    content[at : at + 20] = np.array([0, 2**16, 0, -(2**16), 0], ">i4").tobytes()
    path.write_bytes(content)
    (upright,) = video.read_frames(path, [0])
    assert upright.shape == (80, 64, 3)
    assert number_of(np.rot90(upright)) == 5


@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
def test_a_video_that_is_cut_short_is_named_and_the_rest_are_used(tmp_path, options):
    write_video(tmp_path / "ep1.mp4", range(COUNT))
    cut = write_video(tmp_path / "ep2.mp4", range(COUNT), **options)
    cut.write_bytes(cut.read_bytes()[:-300])
    recording = open_recording(tmp_path)
    assert [clip.episode for clip in recording.clips] == ["ep1"]
    assert [problem.split(" is ")[0] for problem in recording.problems] == [str(cut)]


def test_a_playlist_in_a_videos_name_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", range(5))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InvarError, match=r"list\.mp4 is damaged"):
        open_recording(tmp_path / "list.mp4")


def test_a_written_video_reads_back_and_an_interrupted_one_leaves_nothing(tmp_path):
    with video.video_writer(tmp_path / "a.mp4", 12.5) as add:
        for number in range(9):
            add(frame(number, (49, 81)))
    (clip,) = open_recording(tmp_path / "a.mp4").clips
    assert (numbers_in(clip), clip.fps) == (list(range(9)), 12.5)
    with pytest.raises(KeyboardInterrupt), video.video_writer(tmp_path / "b.mp4", 10) as add:
        add(frame(0))
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]
