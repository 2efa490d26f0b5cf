"""Masks, composites and the foreground term, each beside an independent formula."""

import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import fft, ndimage
from scipy.spatial.distance import cosine
from torch.nn import functional

from invar.config import load
from invar.data.shards import RenderedPair, Sample
from invar.encoder.acceleration import autocast
from invar.encoder.vit import MEAN, STD
from invar.errors import InvarError
from invar.generate import RenderConfig, render_corpus
from invar.pretrain import photometric
from invar.pretrain.compositing import BatchRandom, Compositor
from invar.pretrain.config import UNIFORMS_PER_COMPOSITE, CompositingConfig, PretrainConfig
from invar.pretrain.launch import pretrain
from invar.pretrain.loader.batches import BatchDataset
from invar.pretrain.loader.masks import IGNORED, SCENERY, UNKNOWN, part_ids
from invar.pretrain.loader.sources import open_data
from invar.pretrain.logger import read_metrics
from invar.pretrain.losses import foreground
from invar.pretrain.losses.base import LossInputs, NetworkOutput, PatchPixels, Windows
from invar.pretrain.run import Run
from invar.pretrain.views import MultiCrop
from tests.helpers import TINY_ADAPT

CPU = torch.device("cpu")


def recipe(overrides=None):
    return load(PretrainConfig, "pretrain", str(TINY_ADAPT), overrides)


def square_sample(left, top, name="hand", mask_id=5):
    """A white square of foreground on black."""
    mask = np.zeros((64, 160), np.uint16)
    mask[top : top + 12, left : left + 12] = mask_id
    image = np.repeat(255 * (mask[..., None] > 0), 3, axis=2).astype(np.uint8)
    parts = {0: {"name": "sky", "role": "scenery"}, mask_id: {"name": name, "role": "robot"}}
    return RenderedPair(image, [image], mask, {"mask_ids": parts}).encode("key", 100)


def crops_of(sample, config, corpus):
    batches = BatchDataset(open_data([corpus.folder], config).sources, config, 0, 1)
    batches._read = lambda position: (batches._decode(sample, position), [])
    views = MultiCrop(config.views, 16)(batches[0])
    return views.student[0][0, :, 0] * STD[0] + MEAN[0], views.windows[0].pixels.part_ids[0]


@pytest.mark.parametrize("place", [(2, 2), (70, 30), (146, 50)])
def test_crops_fall_on_the_foreground_and_their_masks_follow_them(corpus, place):
    config = recipe({"batch_size": 32, "views.focus": 1, "views.compositing": "null"})
    pixels, parts = crops_of(square_sample(*place), config, corpus)
    coverage = (parts != SCENERY).float().mean(dim=-1)
    assert (functional.avg_pool2d(pixels, 16).flatten(1) - coverage).abs().max() < 0.25
    assert coverage.any(dim=1).float().mean() > 0.8
    anywhere = replace(config, views=replace(config.views, focus=0))
    _, unfocused = crops_of(square_sample(*place), anywhere, corpus)
    assert (unfocused != SCENERY).sum() < 0.8 * (parts != SCENERY).sum()


def test_a_part_keeps_its_code_between_scenes_and_a_sample_with_no_mask_is_all_kept(corpus):
    hand, again, arm = (
        part_ids(square_sample(0, 0, name, mask_id))[0, 0]
        for name, mask_id in (("hand", 5), ("hand", 300), ("arm", 5))
    )
    assert UNKNOWN < hand == again != arm
    files = square_sample(0, 0).files
    foreign = Sample("key", {name: files[name] for name in ("clean.jpg", "rand0.jpg")})
    assert (crops_of(foreign, recipe({"views.compositing": "null"}), corpus)[1] == UNKNOWN).all()


@pytest.mark.slow
def test_protected_scenery_is_kept_and_only_train_views_keep_their_own_colors(user_scene, tmp_path):
    small = {"pairs": 6, "height": 48, "width": 48, "cameras": "side", "workers": 1}
    config = RenderConfig(mjcf=str(user_scene), protect="ground", own_colors=1, **small)
    corpus = render_corpus(config, tmp_path / "corpus")
    for split in ("train", "val"):
        (sample,) = corpus.samples(split, 1)
        assert ("materials" in sample.record["appearance"][0]) == (split == "val")
        assert sample.pixels_of("scenery")[-1, 0]
        assert part_ids(sample)[-1, 0] > UNKNOWN
        assert part_ids(sample)[0, 0] == SCENERY  # the sky


def test_the_foreground_term_follows_its_formula():
    torch.manual_seed(0)
    student = torch.randn(1, 2, 12, 8)
    teacher = torch.randn(1, 2, 20, 8)
    ids = torch.randint(-1, 4, (1, 2, 12, 3))
    windows = Windows([0], torch.randint(20, (1, 2, 12)), PatchPixels(ids, None, None, None))
    ids[0, 1, 2:] = SCENERY  # too little foreground to get its whole share
    inputs = LossInputs(
        NetworkOutput(None, [student], {}), NetworkOutput(None, [teacher], {}), [windows], 0
    )
    codes = foreground.part_codes(8, CPU).numpy()
    expected = 0
    for crop, patch in itertools.product(range(2), range(12)):
        feature = teacher[0, crop, windows.patch_index[0, crop, patch]].numpy()
        unit = feature / np.linalg.norm(feature)
        special = {IGNORED: codes[SCENERY], SCENERY: codes[SCENERY], UNKNOWN: unit}
        parts = ids[0, crop].numpy()
        target = sum(special.get(k, 0.7 * unit + 0.3 * codes[k]) for k in parts[patch])
        weight = sum(
            share * mask[patch].mean() / max(4, mask.mean(axis=1).sum())
            for share, mask in ((0.2, parts == SCENERY), (0.8, parts > SCENERY))
        )
        expected += weight * cosine(student[0, crop, patch].numpy(), target) / 2
    got = foreground.ForegroundLossConfig(parts=0.3, scenery=0.2).build("foreground")(inputs)
    assert got.item() == pytest.approx(expected, rel=1e-5)


def test_blur_and_compression_are_scipys():
    pixels = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    strengths = torch.tensor([0.5, 1.1]).view(2, 1, 1, 1)
    for image, sigma, got in zip(
        pixels, (0.5, 1.1), photometric.blur(pixels, strengths), strict=True
    ):
        expected = ndimage.gaussian_filter(image, sigma, mode="nearest", radius=3, axes=(1, 2))
        np.testing.assert_allclose(got, expected, atol=1e-5)
    gray = pixels[:1, :1].expand(1, 3, 8, 8)
    steps = 0.05 * (1 + np.add.outer(range(8), range(8)) / 2)
    spectrum = np.round(fft.dctn(gray[0, 0].numpy(), norm="ortho") / steps) * steps
    got = photometric.jpeg_artifacts(gray, torch.full((1, 1, 1, 1), 0.05))
    np.testing.assert_allclose(got[0, 1], fft.idctn(spectrum, norm="ortho").clip(0, 1), atol=1e-5)


def test_a_composite_keeps_the_foreground_and_depends_on_its_own_sample_alone():
    generator = torch.Generator().manual_seed(0)
    compositor = Compositor(CompositingConfig(clean=0, backdrop=1), None, CPU)
    uniforms = torch.rand(64, UNIFORMS_PER_COMPOSITE, generator=generator)
    alpha = (torch.arange(48) < 24).float().expand(64, 1, 48, 48)
    dark, bright = (torch.full((64, 3, 48, 48), level) for level in (0.1, 0.7))

    def composite(pixels, is_real=False, rows=slice(None)):
        real = torch.full((64,), is_real)
        return compositor(dark[rows], pixels[rows], alpha[rows], real[rows], uniforms[rows]).pixels

    change = composite(bright) - composite(dark)
    assert change[..., :16].mean() > 0.3
    assert change[..., 32:].abs().max() < 1e-4
    kept = (composite(bright, True) - composite(dark, True))[..., 32:].mean(dim=(1, 2, 3)) > 0.1
    assert 0.5 < kept.float().mean() < 0.9  # real frames mostly keep their own scenery
    torch.testing.assert_close(composite(bright, rows=slice(5, 9)), composite(bright)[5:9])
    compositor.config = CompositingConfig(clean=1)
    assert composite(bright).equal(dark)


@pytest.mark.slow
def test_the_default_method_trains_the_last_blocks_and_counts_photographs_by_content(
    corpus, tmp_path, monkeypatch
):
    photos = tmp_path / "photos"
    photos.mkdir()
    Image.effect_noise((90, 60), 60).save(photos / "a.png")
    with_photos = {"views.compositing.photos": str(photos)}
    pretrain(recipe(with_photos), [corpus.folder], tmp_path / "photos-run")
    pretrain(recipe(with_photos | {"accumulation_steps": 2}), [corpus.folder], tmp_path / "halves")
    pretrain(recipe(), [corpus.folder], tmp_path / "rooms-run")
    whole, halves, rooms = (
        [row["loss"] for row in read_metrics(tmp_path / name)]
        for name in ("photos-run", "halves", "rooms-run")
    )
    assert whole == pytest.approx(halves, rel=1e-4)
    assert whole != pytest.approx(rooms, rel=1e-4)
    student = Run.read(tmp_path / "halves").checkpoints.load(4, "student")["student"]
    blocks = {name.split(".")[2] for name in student if name.startswith("vit.blocks.")}
    assert {name.split(".")[2] for name in student if name.endswith(".up")} == {max(blocks)}

    moved = {"views.compositing.photos": str(shutil.move(photos, tmp_path / "moved"))}
    with monkeypatch.context() as patch:  # A finished run does not load its backdrops.
        patch.delattr("invar.pretrain.launch.Compositor")
        pretrain(recipe(moved), [corpus.folder], tmp_path / "photos-run")
    Image.effect_noise((90, 60), 20).save(tmp_path / "moved/b.png")
    with pytest.raises(InvarError, match="fingerprint of the photographs"):
        pretrain(recipe(moved), [corpus.folder], tmp_path / "photos-run")
    (tmp_path / "moved/b.png").write_bytes(b"no picture")
    with pytest.raises(InvarError, match=r"b\.png is damaged\. Replace or remove it"):
        pretrain(recipe(moved), [corpus.folder], tmp_path / "new")
    assert not (tmp_path / "new/run.json").exists()


def test_attention_in_bf16_on_a_cpu_has_the_fused_kernels_values_and_gradients():
    inputs = torch.randn(3, 2, 2, 9, 16, generator=torch.Generator().manual_seed(0))
    found = []
    for bf16 in (False, True):
        leaf = inputs.clone().requires_grad_()
        with autocast(CPU, bf16):
            output = functional.scaled_dot_product_attention(*leaf, dropout_p=0.0).float()
        found.append((output, *torch.autograd.grad(output.square().sum(), leaf)))
    torch.testing.assert_close(*found, atol=0.08, rtol=0.03)


def test_a_backdrop_is_not_simply_enlarged_for_a_big_crop():
    compositor = Compositor(CompositingConfig(), None, CPU)
    uniforms = torch.rand(64, 8, generator=torch.Generator().manual_seed(0))
    small, big = (
        compositor._backdrop(BatchRandom(uniforms), size).diff(dim=-1).abs().mean()
        for size in (112, 224)
    )
    assert big > 0.65 * small  # Twice the size would give about half.
