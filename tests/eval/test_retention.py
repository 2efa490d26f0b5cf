import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks import layouts
from invar import InvarError
from invar.data.real.recording import open_recording
from invar.eval import augmentations
from invar.eval.retention import retention
from invar.eval.retention.classes import ClassificationProbe
from invar.eval.retention.davis import DavisProbe, read_mask
from invar.eval.retention.depth import DepthProbe, read_list
from invar.eval.retention.probe import RetentionConfig
from invar.eval.retention.real import recording_probes
from tests.eval.tools import run_script
from tests.helpers import recorded

SMALL = RetentionConfig(size=112, dense_size=196)


@pytest.fixture(scope="module")
def rendered(shared):
    def render(folder):
        layouts.rendered_classes(folder, train=2, val=1, kinds=2)
        layouts.rendered_episodes(folder, episodes=3, frames=4)

    return shared("rendus é", render)


@pytest.mark.slow
def test_real_weights_carry_a_mask_through_a_real_clip(tmp_path, real_weights):
    clip = layouts.robot_clip_davis(recorded("robot-clip-masks"), tmp_path, parts=3, every=16)
    result = retention(real_weights, [DavisProbe(clip, SMALL)])
    assert result["davis_j"] > 0.15 + result["backbone"]["davis_j"]
    assert result["davis_jf"] == pytest.approx((result["davis_j"] + result["davis_f"]) / 2)
    assert result["samples"]["davis"] == {"sequences": 3, "frames": 13 - 2 * 3}
    halves = [DavisProbe(clip, RetentionConfig(split)).sequences for split in ("val", "test")]
    assert [[video.name for video in half] for half in halves] == [["part0", "part2"], ["part1"]]


@pytest.mark.slow
def test_real_weights_read_real_depth_in_the_unit_that_is_given(tmp_path, real_weights):
    bins = layouts.bins(recorded("rgbd-bins"), tmp_path)
    right, tenfold = (
        retention(real_weights, [DepthProbe(bins, SMALL, unit)]) for unit in (1e-4, 1e-3)
    )
    assert right["depth_rmse"] < right["backbone"]["depth_rmse"] < 0.3
    assert right["depth_delta1"] > right["backbone"]["depth_delta1"]
    assert tenfold["depth_rmse"] == pytest.approx(10 * right["depth_rmse"], rel=1e-3)
    assert tenfold["depth_delta1"] == pytest.approx(right["depth_delta1"], abs=1e-3)


@pytest.mark.slow
def test_real_weights_find_patches_again_in_altered_copies(real_weights):
    probes = recording_probes(
        open_recording(recorded("hands-clips")), "", RetentionConfig(size=168, limit=6)
    )
    result = retention(real_weights, probes)
    assert result["correspondence"] > max(0.3, 2 * result["backbone"]["correspondence"])
    assert "The gripper probe is skipped" in result["warnings"][0]


@given(st.integers(0, 1000))
def test_a_warp_shows_the_pixels_that_its_map_names(seed):
    y, x = np.mgrid[:90, :120]
    window, to_frame = augmentations.warp(
        np.dstack([x, y, x]).astype(np.uint8), np.random.default_rng(seed)
    )
    named = np.dstack([x + 0.5, y + 0.5, np.ones_like(x)]) @ to_frame[:2].T - 0.5
    assert np.abs(window[..., :2] - named).max() < 1.1


@pytest.mark.parametrize("shown", [True, False])
def test_a_gripper_is_read_only_where_the_frames_show_it(trained, write_episodes, shown):
    """Each episode has a colour and a place of its own, which only a leak could link."""
    rng = np.random.default_rng(0)
    episodes = []
    places = []
    for _ in range(6):
        frames = np.zeros((8, 32, 96, 3), np.uint8)
        left = rng.integers(0, 6, 8)
        frames[:, 16:] = rng.integers(0, 256, 3) * (not shown)
        for frame, column in zip(frames, left, strict=True):
            frame[:16, 16 * column : 16 * column + 16] = 255
        episodes.append(frames)
        places.append(0.1 * np.outer(left, [1, 0, 0]) if shown else np.tile(rng.random(3), (8, 1)))
    folder = write_episodes("rig", episodes)
    for number, rows in enumerate(places):
        (folder / f"episode{number}.json").write_text(json.dumps({"states": rows.tolist()}))
    result = retention(
        trained, recording_probes(open_recording(folder), "", RetentionConfig(size=56))[:1]
    )
    share = result["gripper_error"] / result["gripper_error_blind"]
    assert share < 0.1 if shown else share > 0.7
    assert result["gripper_error_relit"] != result["gripper_error"]


@pytest.mark.slow
def test_the_script_runs_every_probe_beside_the_backbone(tmp_path, rendered, encoder_path):
    run_script(
        *("retention.py", "--encoder", encoder_path, "--out", tmp_path),
        *("--classes", rendered, "--depth", rendered, "--davis", rendered),
        *("--real", recorded("franka-one-rig"), "--camera", 0),
        *("--size", 96, "--dense-size", 96, "--limit", 26),
    )
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["samples"]["gripper"] == {"frames": 26, "episodes": 13}
    assert result["samples"]["classes"] == {"classes": 2, "train": 12, "scored": 6}
    assert 0.03 < result["gripper_error_blind"] < 0.3
    colors = "color_accuracy", "color_pasted_accuracy", "color_dyed_accuracy"
    for name in ("linear_accuracy", "depth_rmse", "davis_jf", "gripper_error_relit", *colors):
        assert result["change"][name] == pytest.approx(result[name] - result["backbone"][name])
    assert (tmp_path / "retention.png").stat().st_size > 5000


def test_classes_are_told_apart_by_their_folders(tmp_path, trained):
    for split, count in (("train", 8), ("val", 2)):
        for name, channel in (("rouge é", 0), ("blue", 2)):
            for number in range(count):
                pixels = np.random.default_rng(number).integers(0, 60, (40, 50, 3), np.uint8)
                pixels[..., channel] += 150
                layouts.save(tmp_path / split / name / f"{number}.JPEG", pixels)
    result = retention(trained, [ClassificationProbe(tmp_path, SMALL)])
    assert (result["knn_accuracy"], result["linear_accuracy"]) == (1, 1)
    (tmp_path / "val/blue").rename(tmp_path / "val/green")
    with pytest.raises(InvarError, match="lacks the class 'green'"):
        ClassificationProbe(tmp_path, SMALL)


@pytest.mark.parametrize(
    "text",
    [
        "/a b/rgb.jpg /a b/d.png 518.8579\n",
        '\ufeffrgb,depth\r\n"a b/rgb.jpg","a b/d.png"\r\n\r\n',
        "# NYU\na b\\rgb.jpg\ta b\\d.png\nother.jpg None 518.8\n",
    ],
)
def test_depth_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "train.txt").write_bytes(text.encode())
    assert read_list(tmp_path / "train.txt") == [(tmp_path / "a b/rgb.jpg", tmp_path / "a b/d.png")]


def test_a_palette_mask_keeps_its_labels_and_drops_the_void(tmp_path):
    mask = Image.fromarray(np.array([[0, 1, 2, 255]], np.uint8), "P")
    mask.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    mask.save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png").tolist() == [[0, 1, 2, 0]]


@pytest.mark.slow
def test_what_a_set_lacks_is_named_before_anything_is_encoded(tmp_path, rendered):
    folder = shutil.copytree(rendered, tmp_path / "set")
    (folder / "depth/episode1/00000.png").unlink()
    (folder / "Annotations/480p/episode2/00000.png").unlink()
    with pytest.raises(InvarError, match=r"episode1/00000\.png is listed, but missing"):
        DepthProbe(folder, SMALL)
    with pytest.raises(InvarError, match=r"'episode2'.*a mask for the first"):
        DavisProbe(folder, SMALL)
