import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from invar.data.real.twin import Twin
from invar.errors import InvarError
from tests.eval.transfer.tools import write_twin
from tests.helpers import recorded


@pytest.fixture
def folder(tmp_path):
    """Each frame's grey level is 20 times its row."""
    frames = [np.full((24, 32, 3), 20 * row, np.uint8) for row in range(12)]
    return write_twin(tmp_path / "twin", np.arange(60.0).reshape(12, 5), frames)


def test_a_frame_goes_with_the_row_in_its_name_whatever_is_missing(folder):
    (folder / "frames/side/0001.jpg").unlink()
    (folder / "frames/side/0010.jpg").rename(folder / "frames/side/10.JPG")
    twin = Twin.open(folder)
    rows = twin.rows("side", twin.episode_names, 100)
    assert rows == [0, *range(2, 12)]
    assert twin.read("side", rows, (6, 8))[:, 0, 0, 0].tolist() == [20 * row for row in rows]


def test_a_lone_episode_is_cut_into_stretches_so_that_some_can_be_held_out(folder):
    np.save(folder / "episodes.npy", np.zeros(12, int))
    twin = Twin.open(folder)
    assert twin.rows("side", twin.first_half_episodes(), 100) == list(range(6))


def test_an_episode_is_known_again_in_a_part_of_the_twin(folder, tmp_path):
    whole = Twin.open(folder)
    part = shutil.copytree(folder, tmp_path / "part")
    np.save(part / "episodes.npy", [7] * 3 + [8] * 3 + [9] * 6)
    assert Twin.open(part).episode_hash("9") == whole.episode_hash("1") != whole.episode_hash("0")


@given(st.lists(st.integers(1, 30), min_size=2, max_size=8))
def test_the_first_episodes_are_the_nearest_to_half_and_never_all(lengths):
    episodes = np.repeat(np.arange(len(lengths)), lengths).astype(str)
    frames = {"side": dict.fromkeys(range(len(episodes)), Path())}
    taken = len(
        Twin(Path(), np.zeros((len(episodes), 1)), episodes, frames, {}).first_half_episodes()
    )
    misses = [abs(sum(lengths[:count]) - sum(lengths) / 2) for count in range(1, len(lengths))]
    assert misses[taken - 1] == min(misses)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "qpos.npy").unlink(), "has no qpos.npy"),
        (lambda f: np.save(f / "qpos.npy", np.full((12, 5), np.nan)), "finite numbers"),
        (lambda f: np.save(f / "episodes.npy", np.zeros(11)), "one episode number for each row"),
        (lambda f: (f / "frames/side/0003.jpg").rename(f / "frames/side/12.jpg"), "has no state"),
        (lambda f: (f / "frames/side/0003.jpg").rename(f / "frames/side/4.jpg"), "same frame"),
        (lambda f: (f / "frames/side/0003.jpg").rename(f / "frames/3.jpg"), "camera and row"),
        (lambda f: Image.new("RGB", (32, 32)).save(f / "frames/side/0003.jpg"), "proportions"),
    ],
)
def test_a_spoilt_twin_is_refused_with_the_cause(folder, spoil, message):
    spoil(folder)
    with pytest.raises(InvarError, match=message):
        Twin.open(folder).read("side", range(12), (6, 8))


def test_a_real_twin_with_two_cameras_opens():
    twin = Twin.open(recorded("twins/franka-desk"))
    assert twin.cameras == ["left", "right"]
    assert twin.qpos.shape == (506, 15)
    assert len(twin.episode_names) == 8
