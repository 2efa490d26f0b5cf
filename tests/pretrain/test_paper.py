"""The `paper` recipe at full size, on the DINOv3 architecture with random weights."""

import copy
import math

import numpy as np
import pytest
import torch
from lightly.loss import DINOLoss
from lightly.models.modules import DINOProjectionHead

import invar
from invar.config import load
from invar.encoder.loading import load_backbone
from invar.pretrain.config import PretrainConfig
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.logger import read_metrics
from invar.pretrain.losses import dino
from invar.pretrain.losses.base import LossInputs, NetworkOutput
from invar.pretrain.method import ema_update
from invar.pretrain.run import Run
from tests.helpers import DINOV2
from tests.pretrain.tools import batches_of, method_for

pytestmark = pytest.mark.slow
SMALL = {
    "backbone": "random:vit_small_plus_patch16_dinov3",
    "steps": 2,
    "batch_size": 2,
    "loss.prototype.init_crops": 8,
    "validation.pairs": 0,
}


def test_it_takes_real_steps_and_exports_its_teacher(tmp_path, corpus):
    pretrain(load(PretrainConfig, "pretrain", "paper", SMALL), [corpus.folder], tmp_path / "run")
    state = Run.read(tmp_path / "run").checkpoints.load(2, "student", "teacher", "terms")
    assert state["terms"]["prototype.centre"].shape == (65_536,)
    assert [row["step"] for row in read_metrics(tmp_path / "run")] == [1, 2]
    export(tmp_path / "run", tmp_path / "encoder")
    exported = load_backbone(tmp_path / "encoder").vit.blocks[5].attn.proj.weight
    assert torch.equal(exported, state["teacher"]["vit.blocks.5.attn.proj.weight"])
    assert not torch.equal(exported, state["student"]["vit.blocks.5.attn.proj.weight"])


def test_a_fitted_head_leaves_ln_k_where_a_random_one_stays(corpus):
    """On DINOv2's real features. benchmarks/head.py trains the backbone too."""
    encoder = invar.load(DINOV2)
    samples = list(corpus.samples("train", 32))
    clean = encoder(np.stack([sample.clean() for sample in samples])).cls
    randomized = encoder(np.stack([sample.randomized() for sample in samples])).cls

    def last_loss(cls_tokens):
        torch.manual_seed(0)
        term = dino.DinoLossConfig(prototypes=2048, hidden=256).build("p")
        student = term.make_head(384, cls_tokens)
        teacher = copy.deepcopy(student).requires_grad_(False)
        optimizer = torch.optim.AdamW(student.parameters(), 1e-3)
        for step in range(100):
            logits = student(randomized[None]), teacher(clean[None])
            loss = term(
                LossInputs(*(NetworkOutput(None, [], {"p": s}) for s in logits), [], step / 100)
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            ema_update(teacher, student, 0.994)
            term.end_step(lambda sums: sums)
        return loss.item() - math.log(2048)

    assert last_loss(clean) < -1
    assert last_loss(None) > -0.3


def lightlys_head(ours):
    """lightly's head with our weights, and the pairs of its weight and ours."""
    head = DINOProjectionHead(384, 2048, 256, 65_536)
    theirs = [*head.layers.parameters(), head.last_layer.weight_v]
    pairs = list(zip(theirs, [*ours.mlp.parameters(), ours.prototypes], strict=True))
    for weight, our_weight in pairs:
        weight.data.copy_(our_weight)
    return head, pairs


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_its_loss_gradients_and_center_are_lightlys(corpus):
    exact = {"optim.clip_norm": 1e9, "precision": "fp32"}  # as the reference is computed
    config = load(PretrainConfig, "pretrain", "paper", SMALL | exact)
    vit = load_backbone(config.backbone).vit
    vit.blocks = vit.blocks[:3]
    for block in vit.blocks:  # untrained, they are so small that the blocks would hardly count
        block.gamma_1.data[:] = block.gamma_2.data[:] = 0.5
    method = method_for(config, vit)
    batch = batches_of(config, corpus.folder)[0]
    views = method.multi_crop(batch)
    assert [tuple(crops.shape) for crops in (views.teacher, *views.student)] == [
        (2, 2, 3, 224, 224),
        (2, 2, 3, 224, 224),
        (6, 2, 3, 96, 96),
    ]

    head, pairs = lightlys_head(method.student.heads["prototype"])
    pairs += zip(vit.parameters(), method.student.vit.parameters(), strict=True)
    criterion = DINOLoss(65_536, teacher_temp=0.04, student_temp=0.1, center_momentum=0.9)
    criterion.center[:] = method.loss_terms["prototype"].centre
    with torch.no_grad():
        targets = [head(vit(crop)) for crop in views.teacher]
    logits = [head(vit(crop)) for crops in views.student for crop in crops]
    # lightly drops the student's crop with the teacher's number, and INVAR drops none. So each
    # teacher crop goes in alone, against a spare and all eight.
    loss = sum(copy.deepcopy(criterion)([target], [target, *logits]) for target in targets) / 2
    loss.backward()
    criterion.update_center(torch.stack(targets))

    gradients = {}
    method.engine.optimizer.register_step_pre_hook(
        lambda *_: gradients.update({ours: ours.grad.clone() for _, ours in pairs})
    )
    assert method.step(batch, 0)["loss"].item() == pytest.approx(loss.item(), rel=1e-5)
    for theirs, ours in pairs:
        assert (gradients[ours] - theirs.grad).norm() < 1e-3 * theirs.grad.norm()
    torch.testing.assert_close(method.loss_terms["prototype"].centre, criterion.center.flatten())
