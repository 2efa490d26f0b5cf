import json

import numpy as np
import pytest
import torch
from PIL import Image

import invar
from invar.data.real import video
from invar.encoder.attention import encode_with_attention
from invar.eval.models import load_model_pair
from invar.eval.simulated import open_frames
from invar.metrics.matching import mutual_matches
from invar.workflows.figures import draw_figures
from tests.data.real.tools import frame, write_video
from tests.eval.tools import run_script
from tests.helpers import DINOV2, recorded

FRAMES = np.random.default_rng(0).integers(0, 256, (2, 56, 84, 3), np.uint8)


def test_attention_is_the_softmax_of_the_last_blocks_cls_query():
    encoder = invar.load(DINOV2)
    inputs = []
    layer = encoder.vit.blocks[-1].attn
    layer.qkv.register_forward_hook(lambda _, __, output: inputs.append(output))
    features, attention = encode_with_attention(encoder, FRAMES)
    query, key, _ = inputs[0].view(2, 25, 3, 6, 64).unbind(2)
    weights = (torch.einsum("bhd,bnhd->bhn", query[:, 0], key) / 8).softmax(dim=-1)
    torch.testing.assert_close(attention.flatten(1), weights.mean(dim=1)[:, 1:])
    torch.testing.assert_close(features.cls, encoder(FRAMES).cls, atol=1e-3, rtol=1e-3)


def test_attention_skips_the_registers_of_dinov3():
    _, attention = encode_with_attention(
        invar.load("random:vit_small_plus_patch16_dinov3"), FRAMES[:, :48, :80]
    )
    assert attention.shape == (2, 3, 5)
    assert attention.sum(dim=(1, 2)) == pytest.approx([15 / 20] * 2, abs=0.1)


def test_matches_join_each_patch_to_where_it_went():
    one = torch.randn(6, 8, 16, generator=torch.Generator().manual_seed(0))
    ends = mutual_matches(one, one.flip(1), 5)
    assert len(ends) == 5
    torch.testing.assert_close(ends[:, 1], torch.stack([1 - ends[:, 0, 0], ends[:, 0, 1]], dim=1))


def test_the_script_draws_every_frame_of_a_video(tmp_path, corpus_path, encoder_path):
    clip = write_video(tmp_path / "ma vidéo.mp4", range(100, 109))
    out = tmp_path / "out"
    sides = "--real", clip, "--sim", corpus_path, "--camera", "front"
    options = "--encoder", encoder_path, "--size", 96, "--out", out
    run_script("figures.py", *sides, *options)
    assert len(json.loads((out / "result.json").read_text())["files"]) == 6
    for name in ("attention", "pca", "matches"):
        assert video.index_video(out / f"{name}.mp4").count == 9
        middle, last = video.read_frames(out / f"{name}.mp4", [4, 8])
        still = np.asarray(Image.open(out / f"{name}.png"), int)[: len(last), : last.shape[1]]
        assert np.abs(still - middle).mean() < np.abs(still - last).mean()


def test_one_picture_gives_stills_and_never_replaces_anothers(tmp_path):
    models = load_model_pair("random:test_vit")
    out = tmp_path / "out"
    for number in (5, 6):
        Image.fromarray(frame(number)).convert("L").save(tmp_path / f"{number}.JPG")
    result = draw_figures(models, open_frames(tmp_path / "5.JPG"), None, out, size=64)
    assert result["files"] == ["attention.png", "pca.png"]
    with pytest.raises(invar.InvarError, match="already holds something else"):
        draw_figures(models, open_frames(tmp_path / "6.JPG"), None, out, size=64)
    hands = open_frames(recorded("hands-clips"))
    with pytest.raises(invar.InvarError, match=r"no episode 'cups'.*02_cups"):
        draw_figures(models, hands, None, tmp_path / "other", episode="cups")
