"""A policy's ONNX graph gives the actions that the policy gives."""

import json

import numpy as np
import onnxruntime
import pytest
import torch

import invar
from invar.policy.export import export_policy
from invar.policy.feature_extractor import FeatureExtractor
from invar.policy.head import PolicyHead, PolicyHeadConfig
from invar.policy.policy import Policy
from tests.encoder.graphs import assert_portable, noise_frames, write_photographs
from tests.helpers import cli_refuses, run_cli
from tests.policy.tools import ENCODER
from tests.release.tools import unpack_fixtures


@pytest.fixture
def release(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_fixtures(tmp_path))
    return tmp_path


def run(session, frames, pose):
    inputs = {f"frames.{camera}": pixels for camera, pixels in frames.items()}
    return session.run(["actions"], inputs | {"proprioception": np.float32(pose)})[0]


def random_policy(sizes):
    """A policy with three modes, and no weight or statistic at its initial value."""
    extractor = FeatureExtractor(ENCODER, torch.device("cpu")) if sizes else None
    grids = extractor.grids(list(sizes.values())) if sizes else []
    config = PolicyHeadConfig(
        cameras=len(sizes),
        places=max((rows * columns for rows, columns in grids), default=0),
        dim=extractor.encoder.dim if sizes else 0,
        grids=grids,
        **{"proprioception": 4, "action": 3, "chunk": 5, "width": 8, "queries": 2, "modes": 3},
    )
    torch.manual_seed(0)
    head = PolicyHead(config)
    for tensor in head.state_dict().values():
        tensor += 0.1 * torch.randn_like(tensor)
    metadata = {"cameras": list(sizes), "frame_sizes": list(sizes.values()), "frame_size": None}
    return Policy(metadata | {"hz": 10, "execute": 2}, head, extractor, "crop")


@pytest.mark.slow
def test_the_released_policy_gives_its_recorded_actions(release):
    with np.load("inputs.npz") as inputs:
        frames = inputs["frames"]
        pose = inputs["pose"]
    size = "{}x{}".format(*frames.shape[1:3])
    run_cli("policy", "export", "--policy", "policy", "--out", "robot/policy.onnx", "--size", size)
    session = onnxruntime.InferenceSession("robot/policy.onnx")
    properties = session.get_modelmeta().custom_metadata_map
    policy = invar.load_policy("policy")
    assert (float(properties["hz"]), properties["format_version"]) == (policy.hz, "1")
    cameras = json.loads(properties["cameras"])
    actions = run(session, dict(zip(cameras, frames[:, None], strict=True)), pose[None])
    expected = json.loads((release / "expected.json").read_text())["actions"]
    np.testing.assert_allclose(actions[0], expected, atol=1e-4)
    reference = np.load("robot/policy.npz")
    (actions,) = session.run(None, {x.name: reference[x.name] for x in session.get_inputs()})
    np.testing.assert_allclose(actions, reference["actions"], atol=1e-4)
    assert_portable(release / "robot/policy.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [{"top": (32, 48), "wrist": (32, 32)}, {}], ids=["2", "blind"])
def test_modes_crops_and_mixed_cameras_match_the_policy(tmp_path, sizes):
    policy = random_policy(sizes)
    export_policy(
        policy, tmp_path / "policy.onnx", {"": (100, 90)} | ({"top": (60, 200)} if sizes else {})
    )
    frames = {"top": noise_frames(16, 60, 200), "wrist": noise_frames(16, 100, 90)} if sizes else {}
    pose = np.random.default_rng(0).normal(0, 3, (16, 4))
    actions = run(onnxruntime.InferenceSession(tmp_path / "policy.onnx"), frames, pose)
    np.testing.assert_allclose(actions, policy(frames, pose), atol=1e-3, rtol=1e-4)
    assert_portable(tmp_path / "policy.onnx")


@pytest.mark.slow
def test_an_int8_policy_stays_near_the_policy(release):
    recording = write_photographs(release / "front")
    printed = run_cli(
        "policy", "export", "--policy", "policy", "--out", "p.onnx", "--int8", recording
    )
    assert "held-out frames" in printed
    assert b"MatMulIntegerToFloat" in (release / "p.onnx").read_bytes()
    policy = invar.load_policy("policy")
    reference = np.load("p.npz")
    frames = {camera: reference[f"frames.{camera}"] for camera in policy.cameras}
    actions = run(onnxruntime.InferenceSession("p.onnx"), frames, reference["proprioception"])
    np.testing.assert_allclose(actions, reference["actions"], atol=1e-4)
    error = np.abs(actions - policy(frames, reference["proprioception"]))
    assert 0 < (error / policy.head.guess_error.numpy()).max() < 0.05


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "policy.pt"], "ends in .onnx"),
        (["--out", "inputs.onnx"], "inputs.npz exists already"),
        (["--out", "p.onnx", "--size", "nowhere=64x64"], "not a camera of the policy"),
        (["--out", "p.onnx", "--gpu", "--int8", "frames"], "not both"),
    ],
)
def test_bad_flags_are_explained(release, flags, message):
    assert message in cli_refuses("policy", "export", "--policy", "policy", *flags)
