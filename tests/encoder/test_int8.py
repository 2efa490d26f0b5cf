"""int8 graphs: their agreement with fp32, their files, and the rounding of their weights."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import invar
from invar.data.real.calibration import sample_frames
from invar.data.real.recording import open_recording
from invar.encoder.hub import collect_files
from invar.encoder.onnx import export_int8
from invar.encoder.onnx.int8 import round_weights
from invar.encoder.saving import save_encoder
from tests.encoder.graphs import noise_frames, write_photographs
from tests.helpers import DINOV2, cli_refuses, run_cli, shallow

SIZE = 70, 98


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    return write_photographs(tmp_path_factory.mktemp("recording") / "front")


@pytest.mark.slow
@pytest.mark.parametrize("name", [DINOV2, "random:vit_small_plus_patch16_dinov3_qkvb"])
def test_int8_follows_fp32_on_held_out_frames(tmp_path, photographs, name):
    backbone = shallow(name, 1)
    if "dinov3" in name:  # Large biases show any shift that RoPE does not commute with.
        backbone.vit.blocks[0].attn.q_bias.data.normal_(std=3)
        backbone.vit.blocks[0].norm1.bias.data.normal_()
    save_encoder(backbone, tmp_path)
    flags = "--out", tmp_path, "--onnx", "70x98", "--int8", photographs
    printed = run_cli("export", tmp_path, *flags)
    path = tmp_path / "onnx/70x98-int8.onnx"
    session = onnxruntime.InferenceSession(path)
    calibration, held_out = sample_frames(open_recording(photographs), (), SIZE)
    assert not {x.tobytes() for x in calibration} & {x.tobytes() for x in held_out}
    (patches,) = session.run(["patches"], {"frames": held_out})
    expected = invar.load(tmp_path)(held_out).patches.numpy()
    error = np.sqrt(np.square(patches - expected).mean() / expected.var(axis=(1, 2)).mean())
    assert 0.001 < error < 0.1
    assert float(re.search(r"within ([\d.]+)%", printed)[1]) == pytest.approx(100 * error, abs=0.1)

    weights = [x for x in onnx.load(path).graph.initializer if x.data_type == onnx.TensorProto.INT8]
    # Larger weights would saturate on a processor without VNNI.
    assert max(np.abs(onnx.numpy_helper.to_array(x).astype(int)).max() for x in weights) == 64
    reference = np.load(path.with_suffix(".npz"))
    (patches,) = session.run(["patches"], {"frames": reference["frames"]})
    np.testing.assert_allclose(patches, reference["patches"], atol=0.05)
    assert {"onnx/70x98-int8.onnx", "onnx/70x98-int8.npz"} <= set(collect_files(tmp_path, "a/b"))


def test_an_int8_graph_is_kept_only_for_the_frames_that_it_was_calibrated_on(tmp_path):
    backbone = shallow("random:test_vit", 1)
    first, second, held_out = noise_frames(12, 32, 32).reshape(3, 4, 32, 32, 3)
    written = export_int8(backbone, tmp_path, first, held_out)
    assert export_int8(backbone, tmp_path, first, held_out) == written
    with pytest.raises(invar.InvarError, match="calibrated on other frames"):
        export_int8(backbone, tmp_path, second, held_out)


def test_a_graph_that_was_calibrated_on_black_frames_is_not_written(tmp_path):
    frames = noise_frames(2, 28, 28)
    with pytest.raises(invar.InvarError, match="would be off by"):
        export_int8(shallow(DINOV2, 1), tmp_path, 0 * frames, frames)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--int8", "frames"], "--int8 needs --onnx"),
        (["--onnx", "--camera", "front"], "cameras of --int8"),
        (["--onnx", "--int8", "missing"], "missing does not exist"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(tmp_path, flags, message):
    assert message in cli_refuses("export", "random:test_vit", "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def test_weights_are_rounded_as_optimal_brain_surgeon_would():
    """After each row is rounded, those that remain are solved for again by least squares."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(500, 70, generator=generator) @ torch.randn(70, 70, generator=generator)
    covariance = inputs.T.cov()
    weight = 10 * torch.randn(70, 5, generator=generator)
    hessian = (covariance + (0.01 * covariance.trace() / 70 + 1 / 12) * torch.eye(70)).double()
    order = covariance.diagonal().argsort(descending=True)
    expected = weight.double()
    for count, row in enumerate(order, 1):
        expected[row] = expected[row].round()
        done, rest = order[:count], order[count:]
        pull = hessian[rest][:, done] @ (weight - expected)[done]
        expected[rest] = weight[rest] + torch.linalg.solve(hessian[rest][:, rest], pull)
    levels = round_weights(weight, covariance)
    assert levels.equal(expected.float())
    assert (inputs @ (levels - weight)).norm() < (inputs @ (weight.round() - weight)).norm()
