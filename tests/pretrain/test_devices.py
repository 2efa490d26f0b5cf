"""A step on torch's meta device, which stands in for a GPU in all but the arithmetic.

Its tensors hold no values, so reading one fails, and so does mixing one with the host's.
"""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from invar.config import load
from invar.encoder.vit import build_vit
from invar.pretrain.build import build_method
from invar.pretrain.compositing import Compositor
from invar.pretrain.config import PretrainConfig
from invar.pretrain.distributed.engine import Engine
from tests.pretrain.tools import batches_of

META = torch.device("meta")


class HostTensors(TorchDispatchMode):
    """Lists the operations that involve the host's memory, for which a GPU would have to wait."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        tensors = filter(torch.is_tensor, tree_leaves((args, kwargs, result)))
        if any(tensor.is_cpu and tensor.ndim for tensor in tensors):
            self.operations.append(str(func))
        return result


@pytest.mark.parametrize(
    ("recipe", "term"), [("small-v3", "semantic"), ("gpu", "foreground"), ("paper", "prototype")]
)
def test_a_step_stays_on_its_device_and_reads_nothing_back(corpus, monkeypatch, recipe, term):
    changes = {"batch_size": 2, "accumulation_steps": 1, "precision": "fp32"}
    changes[f"loss.{term}.weight"] = 1
    config = load(PretrainConfig, "pretrain", recipe, changes)
    architecture = "vit_small_patch14_dinov2"
    if "dinov3" in config.backbone:
        architecture = "vit_small_plus_patch16_dinov3"
    vit, _ = build_vit(architecture, {"depth": 2, "embed_dim": 32, "num_heads": 2})
    engine = Engine(config, on_cuda=False)
    engine.device = META
    # Neither autocast nor the fused optimizer knows this device.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(engine.accelerator, "prepare", lambda *parts: parts)
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda _: None)
    compositing = config.views.compositing
    compositor = compositing and Compositor(compositing, None, META)
    method = build_method(vit, engine, None, None, compositor)
    batch = batches_of(config, corpus.folder)[0].to(META)
    method.step(batch, 0)
    with HostTensors() as host:
        metrics = method.step(batch, 1)
    assert host.operations == []
    assert {value.device for value in metrics.values()} == {META}
