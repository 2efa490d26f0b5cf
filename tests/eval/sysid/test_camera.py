import json

import numpy as np
import pytest

from invar import InvarError
from invar.data.real.sampling import bootstrap_spans
from invar.data.shards import Corpus
from invar.eval.ood import _check_plate, ood
from invar.eval.simulated import open_frames
from invar.eval.sysid.camera import calibrate_camera
from invar.sim.render.camera_model import read_calibration
from tests.helpers import TINY, cli_refuses, recorded, run_cli

Y, X = np.mgrid[:96, :96]
ROOM = np.dstack([40 + 2 * X, 40 + 2 * Y, 60 + 100 * ((X // 12 + Y // 12) % 2)])


def filmed(room, seed, frames=8):
    """A white block crosses the room, in noise of 4 levels."""
    video = room + np.random.default_rng(seed).normal(0, 4, (frames, *room.shape))
    for number, frame in enumerate(video):
        frame[40:52, 10 * number : 10 * number + 12] = 255
    return video.clip(0, 255).round().astype(np.uint8)


def clean_views(folder):
    corpus = Corpus.open(folder)
    return [shard.read(folder, index) for shard, index in corpus.evenly_spaced("train", 3)]


def test_the_plate_is_the_reference_episodes_background_and_no_others(tmp_path, write_episodes):
    rooms = [ROOM, 255 - ROOM, ROOM, 255 - ROOM, ROOM, 255 - ROOM]
    real = write_episodes("real", [filmed(room, n, 8 + n % 2) for n, room in enumerate(rooms)])
    calibrate_camera(open_frames(real), None, tmp_path / "camera.json")
    (model,) = read_calibration(tmp_path / "camera.json").values()
    assert np.abs(np.asarray(model.plate) - ROOM).max() < 8
    assert model.shot_noise / 2 + model.read_noise == pytest.approx((4 / 255) ** 2, rel=0.15)
    with pytest.raises(InvarError, match="already exists"):
        calibrate_camera(open_frames(real), None, tmp_path / "camera.json")


@pytest.mark.parametrize(
    ("gain", "offset", "is_twin"), [(0.8, 0.05, True), (2.2, -0.5, False), (0.6, 0.1, False)]
)
def test_a_grade_is_fitted_only_between_twins(tmp_path, write_episodes, gain, offset, is_twin):
    renders = filmed(ROOM, 0) // 3 + 70
    real = (gain * renders + 255 * offset).clip(0, 255).round().astype(np.uint8)
    sides = (
        open_frames(write_episodes("real", [real])),
        open_frames(write_episodes("sim", [renders])),
    )
    if is_twin:
        (fitted,) = calibrate_camera(*sides, tmp_path / "camera.json")["cameras"].values()
        assert fitted["gain"] == pytest.approx([gain] * 3, abs=0.03)
        assert fitted["offset"] == pytest.approx([offset] * 3, abs=0.02)
    else:
        with pytest.raises(InvarError, match="does not show the scene that --sim does"):
            calibrate_camera(*sides, tmp_path / "camera.json")
    assert [path.name for path in tmp_path.glob("*camera.json*")] == ["camera.json"] * is_twin


def test_a_plate_from_an_earlier_version_is_still_checked_for_leaks(write_episodes):
    real = open_frames(write_episodes("real", [filmed(ROOM, 0)]))
    held_out = bootstrap_spans(real.clips)
    _check_plate({"0" * 16: [0, 7]}, held_out, real)
    with pytest.raises(InvarError, match="which is held out here"):
        _check_plate({real.clips[0].earlier_digest(): [0, 7]}, held_out, real)


def test_a_lone_clips_plate_comes_from_its_first_half(tmp_path, write_episodes):
    real = write_episodes("real", [[*filmed(ROOM, 0), *filmed(255 - ROOM, 1, 9)]])
    calibrate_camera(open_frames(real), None, tmp_path / "camera.json")
    assert (
        np.abs(np.asarray(read_calibration(tmp_path / "camera.json")[""].plate) - ROOM).max() < 12
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "plates"),
    [
        ("franka-one-rig", {"0": True, "2": False}),
        ("so101-wrist-av1", {"follower_wrist": False}),
    ],
)
def test_a_real_wrist_camera_gets_no_plate(tmp_path, name, plates):
    result = calibrate_camera(open_frames(recorded(name)), None, tmp_path / "camera.json")
    assert {name: bool(camera["plate"]) for name, camera in result["cameras"].items()} == plates
    assert "moves, so it gets no plate" in result["warnings"][-1]


@pytest.mark.slow
def test_render_takes_the_file_and_the_probe_refuses_a_leaked_plate(
    tmp_path, user_scene, write_episodes, trained
):
    episodes = [filmed(ROOM, seed) for seed in range(4)]
    real = write_episodes("real", episodes)
    file = tmp_path / "ma caméra.json"
    render = "render", "--config", TINY, "--mjcf", user_scene, "--pairs", 6, "--workers", 1
    side = "--cameras", "[side]", "--fisheye-share", 0, "--jpeg-quality", 100
    run_cli(*render, *side, "--out", tmp_path / "plain")
    calibrate = "calibrate", "camera", "--real", real, "--out", file
    assert "does not show the scene" in cli_refuses(*calibrate, "--sim", tmp_path / "plain")
    dimmer = [(0.85 * episode + 10).astype(np.uint8) for episode in episodes]
    run_cli(*calibrate, "--sim", write_episodes("dimmer", dimmer))
    run_cli(*render, *side, "--calibration", file, "--out", tmp_path / "calibrated")

    (fitted,) = json.loads(file.read_text())["cameras"].values()
    views = (clean_views(tmp_path / name) for name in ("plain", "calibrated"))
    for plain, calibrated in zip(*views, strict=True):
        assert np.array_equal(plain.mask(), calibrated.mask())
        front = plain.pixels_of("robot", "object")
        pixels = np.asarray(calibrated.clean())
        graded = np.asarray(plain.clean()) * fitted["gain"] + 255 * np.array(fitted["offset"])
        assert np.median(np.abs(pixels - ROOM)[~front]) < 6
        assert np.median(np.abs(pixels - graded.clip(0, 255))[front]) < 10
        assert np.median(np.abs(np.asarray(calibrated.randomized()) - ROOM)[~front]) > 20

    sim = open_frames(tmp_path / "calibrated")
    assert ood(trained, open_frames(real), sim, size=64)["cameras"]
    with pytest.raises(InvarError, match="which is held out here"):
        ood(trained, open_frames(write_episodes("fewer", episodes[1:])), sim, size=64)
    output = cli_refuses(*render, "--calibration", file, "--out", tmp_path / "both")
    assert "nothing for the camera 'ceiling'" in output


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gain": [1, 1]}, "three numbers"),
        ({"read_noise": -1}, "noise"),
        ({"plate": "x"}, "damaged"),
    ],
)
def test_a_damaged_calibration_is_named(tmp_path, write_episodes, change, message):
    real = open_frames(write_episodes("real", [filmed(ROOM, 0)]))
    file = tmp_path / "camera.json"
    stored = calibrate_camera(real, None, file)
    stored["cameras"][""] |= change
    file.write_text(json.dumps(stored))
    with pytest.raises(InvarError, match=rf"camera\.json.*{message}"):
        read_calibration(file)
