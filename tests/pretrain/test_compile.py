"""The recipes under torch.compile in bf16, as on a GPU, with their architectures made small.

Inductor takes most of a second for each kernel, so it gets one block. That the blocks of a deeper
ViT share their graphs is decided before it, by Dynamo alone.
"""

import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor import config as inductor

from invar.config import load
from invar.encoder.saving import save_encoder
from invar.encoder.vit import Backbone, build_vit
from invar.pretrain.config import PretrainConfig
from invar.pretrain.launch import pretrain
from invar.pretrain.logger import read_metrics
from invar.pretrain.method import SelfDistillation

SHORT = {
    "steps": 4,
    "batch_size": 2,
    "precision": "bf16",
    "log_every": 1,
    "validation": "{every: 2, pairs: 4, probe_pairs: 4}",
    "views.frame_size": 96,
}
RECIPES = {
    "quickstart": (
        "vit_small_patch14_dinov2",
        {"views.teacher.size": 56, "views.student": "[{size: 56, aligned: true}]"},
    ),
    "paper": (
        "vit_small_plus_patch16_dinov3",
        {
            "views.teacher.size": 48,
            "views.student": "[{count: 2, size: 48}, {count: 6, size: 32}]",
            "loss.prototype": "{prototypes: 64, hidden: 32, bottleneck: 16, init_crops: 16}",
        },
    ),
}
# Vectorized kernels take the C++ compiler several times as long, and come from the same graphs.
QUICK = {"cpp.simdlen": 1, "cpp.vec_isa_ok": True, "compile_threads": 1}


def small_backbone(architecture, depth, folder):
    torch.manual_seed(0)
    vit, model_args = build_vit(architecture, {"depth": depth, "embed_dim": 32, "num_heads": 2})
    for name, weight in vit.named_parameters():
        if "gamma" in name:  # Near 0, they would hide every block.
            weight.data.fill_(0.5)
    folder.mkdir()
    save_encoder(Backbone(vit, architecture, model_args, "small", "apache-2.0"), folder)
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(("backend", "depth"), [("inductor", 1), ("eager", 9)])
def test_a_recipe_compiles_whole_and_once(tmp_path, corpus, monkeypatch, recipe, backend, depth):
    architecture, changes = RECIPES[recipe]
    backbone = small_backbone(architecture, depth, tmp_path / "backbone")
    changes = SHORT | changes | {"backbone": backbone}
    graphs = []

    def step(self, batch, number, original=SelfDistillation.step):
        metrics = original(self, batch, number)
        graphs.append(counters["stats"]["unique_graphs"])
        return metrics

    def train(compile):
        config = load(PretrainConfig, "pretrain", recipe, changes | {"compile": compile})
        pretrain(config, [corpus.folder], tmp_path / str(compile))
        rows = read_metrics(tmp_path / str(compile))
        return [row[name] for row in rows for name in ("loss", "grad_norm")]

    torch.compiler.reset()
    counters.clear()
    monkeypatch.setattr(SelfDistillation, "step", step)
    forced = None if backend == "inductor" else backend
    with inductor.patch(QUICK), torch.compiler.set_stance(force_backend=forced):
        compiled = train(compile=True)
    assert not counters["graph_break"]
    assert not counters["unimplemented"]
    assert graphs == [graphs[0]] * 4
    assert 2 <= graphs[0] <= 6
    if backend == "inductor":
        built = [counters["inductor"][f"fxgraph_cache_{kind}"] for kind in ("hit", "miss")]
        assert sum(built) >= graphs[0]
        assert compiled == pytest.approx(train(compile=False), rel=0.05)
