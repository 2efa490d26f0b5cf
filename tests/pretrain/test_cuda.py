"""`make test-cuda`. Each engine takes two GPUs if there are two."""

import importlib.util

import pytest
import torch

from invar.config import load
from invar.data.shards import Corpus
from invar.pretrain.compositing import Compositor
from invar.pretrain.config import PretrainConfig
from invar.pretrain.launch import pretrain
from invar.pretrain.logger import read_metrics
from tests.helpers import ROOT, finish
from tests.pretrain.tools import EVERYTHING, batches_of, final_state, flags, launch, method_for

pytestmark = pytest.mark.cuda
EAGER = EVERYTHING | {"precision": "fp32", "compile": False, "workers": 2}
FAST = EAGER | {"precision": "bf16", "compile": True}
DINOV3 = {"backbone": "random:vit_small_plus_patch16_dinov3"}


@pytest.fixture(scope="module")
def corpus():
    """A stored corpus, since rendering one would take time and need OpenGL."""
    return Corpus.open(ROOT / "tests/release/692b614/corpus")


@pytest.fixture(scope="module")
def reference(shared, corpus, tiny):
    return shared("eager on CUDA", lambda path: pretrain(tiny(EAGER), [corpus.folder], path))


def losses(run):
    return [row["loss"] for row in read_metrics(run)]


@pytest.mark.parametrize("config", ["gpu", "ddp", "zero2", "zero3"])
def test_compiled_bf16_resumes_and_follows_fp32(tmp_path, corpus, reference, config):
    ranks = 1 if config == "gpu" else min(2, torch.cuda.device_count())
    if config == "ddp" and ranks == 1:
        pytest.skip("needs two GPUs")
    if config.startswith("zero") and not importlib.util.find_spec("deepspeed"):
        pytest.skip("needs the deepspeed extra")
    arguments = "--data", corpus.folder, "--out", tmp_path, *flags(FAST)
    engine = "single" if config == "gpu" else config
    assert f"{ranks} x cuda ({engine}), bf16, compiled" in finish(
        launch(config, ranks, *arguments, env={})
    )
    (tmp_path / "checkpoints/step-00000006/checkpoint.json").unlink()
    assert "Resuming at step 3" in finish(launch(config, ranks, *arguments, env={}))
    # Training amplifies bf16's rounding. On a CPU it is under 1% at first, and later up to 7%.
    assert losses(tmp_path)[:2] == pytest.approx(losses(reference)[:2], rel=0.04)
    assert losses(tmp_path) == pytest.approx(losses(reference), rel=0.15)
    assert {weight.dtype for weight in final_state(tmp_path)["teacher"].values()} == {torch.float32}


@pytest.mark.parametrize("recipe", ["gpu", "paper"])
def test_a_step_never_waits_for_the_gpu(corpus, recipe):
    config = load(PretrainConfig, "pretrain", recipe, DINOV3 | {"batch_size": 4, "compile": False})
    compositing = config.views.compositing
    compositor = compositing and Compositor(compositing, None, torch.device("cuda"))
    method = method_for(config, compositor=compositor, on_cuda=True)
    batch = batches_of(config, corpus.folder)[0].to(torch.device("cuda"))
    method.step(batch, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = method.step(batch, 1)["loss"]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_the_paper_recipe_fits_at_its_own_batch(tmp_path, corpus):
    # Uncompiled, it takes the most memory.
    changes = DINOV3 | {"steps": 3, "compile": False, "loss.prototype.init_crops": 512}
    if torch.cuda.get_device_properties(0).total_memory < 75e9:
        changes["accumulation_steps"] = 8
    pretrain(load(PretrainConfig, "pretrain", "paper", changes), [corpus.folder], tmp_path)
    assert "val/patch_matching" in read_metrics(tmp_path)[-1]
