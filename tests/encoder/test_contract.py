"""What policy code relies on, for every kind of backbone."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import invar
from tests.helpers import DINOV2

DINOV3 = "random:vit_small_plus_patch16_dinov3"
NO_CLS = "random:test_vit3"


def frames(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture(scope="module", params=[DINOV2, DINOV3, NO_CLS])
def encoder(request):
    """The contract does not depend on the depth, so two blocks are enough."""
    encoder = invar.load(request.param, input_range=(-1, 1))
    encoder.vit.blocks = encoder.vit.blocks[:2]
    return encoder


@pytest.fixture(scope="module")
def small():
    return invar.load("random:test_vit", input_range=(0, 1))


def assert_same(a, b, atol=1e-4):
    torch.testing.assert_close(tuple(a), tuple(b), atol=atol, rtol=1e-4)


def test_leading_dimensions_are_kept_and_frames_are_independent(encoder):
    clip = frames(2, 3, 56, 84, 3)  # three cameras must not be taken for channels
    features = encoder(clip)
    grid = [round(side / encoder.patch_size + 0.01) for side in (56, 84)]
    assert features.cls.shape == (2, 3, encoder.dim)
    assert features.patches.shape == (2, 3, *grid, encoder.dim)
    assert_same(encoder(clip[1, 2]), (features.cls[1, 2], features.patches[1, 2]))


def test_every_form_of_one_frame_gives_the_same_features(encoder):
    frame = frames(60, 90, 3)
    read_only = frame.copy()
    read_only.flags.writeable = False
    for form in (
        torch.from_numpy(frame).permute(2, 0, 1),
        frame / 127.5 - 1,
        frame[..., ::-1].copy()[..., ::-1],  # BGR turned to RGB, with a negative stride
        read_only,
        Image.fromarray(frame).convert("RGBA"),
    ):
        assert_same(encoder(form), encoder(frame), atol=1e-3)


def test_a_camera_frame_is_encoded_whole(encoder):
    frame = frames(480, 640, 3)
    patches = encoder(frame).patches
    assert patches.shape[:2] == {14: (34, 46), 16: (30, 40)}[encoder.patch_size]
    frame[-3:, -3:] = 255 - frame[-3:, -3:]
    assert not torch.allclose(encoder(frame).patches[-1, -1], patches[-1, -1], atol=1e-3)


def test_it_stays_frozen_inside_a_policy(encoder):
    frame = frames(64, 64, 3)
    before = encoder(frame)
    policy = torch.nn.ModuleDict(
        {"encoder": copy.deepcopy(encoder), "head": torch.nn.Linear(encoder.dim, 2)}
    )
    policy.apply(lambda m: torch.nn.init.ones_(m.weight) if type(m) is torch.nn.Linear else None)
    policy.train().requires_grad_(True).to(torch.float64).to(torch.float32)
    policy.load_state_dict(copy.deepcopy(policy.state_dict()))
    optimizer = torch.optim.AdamW(policy.parameters(), lr=1)
    policy.head(policy.encoder(frame).cls).sum().backward()
    optimizer.step()
    assert not any(module.training for module in policy.encoder.modules())
    assert policy.head.weight.grad.abs().sum() > 0
    assert_same(policy.encoder(frame), before, atol=0)


@pytest.mark.parametrize("encoder", [DINOV3], indirect=True)
def test_dinov3_gives_its_cls_token_and_no_registers(encoder):
    frame = frames(64, 96, 3)
    pixels = (frame / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    tokens = encoder.vit.forward_features(torch.tensor(pixels).float().permute(2, 0, 1)[None])[0]
    assert_same(encoder(frame), (tokens[0], tokens[5:].view(4, 6, -1)))


@given(st.integers(4, 130), st.integers(4, 130), st.lists(st.integers(0, 3), max_size=2))
def test_any_size_goes_to_the_nearest_grid(small, height, width, leading):
    *kept, rows, columns, _ = small(frames(*leading, height, width, 3)).patches.shape
    assert kept == leading
    for side, count in ((height, rows), (width, columns)):
        assert abs(count * 16 - side) <= 8 or (count == 1 and side < 8)


def test_a_long_clip_is_encoded_in_micro_batches(small, monkeypatch):
    clip = frames(7, 32, 32, 3)
    whole = small(clip)
    monkeypatch.setattr("invar.encoder.encoder.MICRO_BATCH_PIXELS", 2 * 32 * 32)
    assert_same(small(clip), whole)


@pytest.mark.parametrize(
    ("input_range", "bad", "message"),
    [
        (None, frames(32, 32, 3) / 255, "input_range"),
        ((0, 1), frames(32, 32, 3).astype(float), "contradicts"),
        ((0, 1), (frames(32, 32, 3) / 255 - 0.45) / 0.22, "do not normalize"),
        ((0, 255), frames(32, 32, 3) / 255, "contradicts"),
        ((0, 1), np.full((32, 32, 3), np.nan), "NaN"),
        (None, frames(32, 32, 4), "alpha"),
        (None, frames(32, 32), "gray"),
        (None, frames(32, 32, 3).astype(np.int64), "uint8"),
        (None, frames(8, 3000, 3), "2048"),
        (None, [frames(8, 8, 3), frames(9, 9, 3)], "separately"),
        (None, "frame.png", "NumPy array"),
    ],
)
def test_frames_that_break_the_contract_are_refused(small, input_range, bad, message):
    with pytest.raises(invar.InvarError, match=message):
        invar.Encoder(small.vit, input_range)(bad)


@pytest.mark.cuda
def test_cuda_agrees_with_cpu():
    frame = frames(2, 100, 130, 3)
    name = "random:vit_small_patch14_dinov2"  # `make gpu-check` has no network.
    on_gpu = invar.load(name, device="cuda")(frame)
    assert on_gpu.cls.is_cuda
    assert_same([part.cpu() for part in on_gpu], invar.load(name)(frame), atol=0.1)


def test_gray_pictures_are_frames_of_their_own(small):
    gray = np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8)
    expected = small(np.dstack([gray] * 3)).cls
    torch.testing.assert_close(small(Image.fromarray(gray.astype(np.uint16) << 8)).cls, expected)
    torch.testing.assert_close(small([Image.fromarray(gray)] * 3).cls, expected.expand(3, -1))


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_picture_is_turned_as_its_exif_says(small, tmp_path, orientation):
    upright = frames(32, 48, 3)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = np.rot90(upright, {3: 2, 6: 1}[orientation])
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as picture:
        assert_same(small(picture), small(upright))
        assert_same(small([picture]), small([upright]))


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 255)])
def test_a_frame_divided_twice_is_refused_and_a_dark_one_is_not(small, low, high):
    encoder = invar.Encoder(small.vit, (low, high))
    picture = frames(32, 32, 3)

    def scaled(levels):
        return (low + (high - low) * levels / 255).astype(np.float32)

    with pytest.raises(invar.InvarError, match="once too often"):
        encoder(np.stack([scaled(picture * 1.0), scaled(picture / 255)]))
    for dark in (picture * 0, picture % 2, picture % 3):
        assert_same(encoder(scaled(dark * 1.0)), encoder(dark), atol=1e-3)
    sparks = torch.from_numpy(picture > 245).permute(2, 0, 1)[None].float()
    resized = torch.nn.functional.interpolate(sparks, (45, 47), mode="bilinear").numpy()
    with pytest.warns(UserWarning, match="all but black"):
        assert encoder(scaled(resized)).cls.isfinite().all()


@pytest.mark.parametrize("kind", [torch.nn.Linear, torch.nn.Conv2d, torch.nn.LayerNorm])
def test_initializing_a_policys_modules_cannot_wipe_it_unnoticed(small, kind):
    policy = torch.nn.ModuleDict({"encoder": copy.deepcopy(small)})
    frame = frames(32, 32, 3)
    before = policy.encoder(frame)
    for module in policy.modules():
        if isinstance(module, kind):
            module.weight.data.normal_(std=0.02)
    for use in (lambda: policy.encoder(frame), policy.eval):
        with pytest.raises(invar.InvarError, match="overwritten"):
            use()
    policy.encoder.load_state_dict(small.state_dict())
    assert_same(policy.encoder(frame), before, atol=0)
    assert policy.bfloat16().encoder(frame).cls.isfinite().all()
