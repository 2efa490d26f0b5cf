"""INVAR as a user would assemble it from webdataset, lightly and timm: the baseline for speed.

It is given every easy advantage: no color augmentation, one pass for each crop size, and a fused
optimizer.
"""

import copy
from pathlib import Path
from typing import Any

import timm
import torch
import webdataset
from lightly.loss import DINOLoss
from lightly.models.modules import DINOProjectionHead
from lightly.models.utils import update_momentum
from lightly.transforms.dino_transform import DINOTransform
from torch import nn

from invar.pretrain.config import PretrainConfig
from invar.pretrain.throughput import StepTimer, synchronize


def train(
    config: PretrainConfig,
    data: Path,
    device: torch.device,
    bf16: bool,
    workers: int,
    compile: bool,
) -> list[dict[str, float]]:
    """Returns a line for each `config.log_every` steps, as invar's metrics.jsonl has."""
    term = config.loss.prototype
    architecture = config.backbone.removeprefix("random:")
    assert term is not None
    vit: Any = timm.create_model(architecture, num_classes=0, global_pool="token")
    head = DINOProjectionHead(vit.embed_dim, term.hidden, term.bottleneck, term.prototypes)
    teacher_head = DINOProjectionHead(vit.embed_dim, term.hidden, term.bottleneck, term.prototypes)
    teacher_head.load_state_dict(head.state_dict())  # weight_norm cannot be deep-copied.
    student = nn.Sequential(vit, head).to(device)
    teacher = nn.Sequential(copy.deepcopy(vit), teacher_head).to(device).requires_grad_(False)
    if compile:
        student[0].compile()
        teacher[0].compile()
    criterion = DINOLoss(term.prototypes).to(device)
    optimizer = torch.optim.AdamW(student.parameters(), config.optim.lr, fused=True)

    lines = []
    timer = StepTimer()
    batches = timer.timed(_loader(config, data, device, workers))
    for step, (clean, randomized) in zip(range(1, config.steps + 1), batches, strict=False):
        clean, large, small = (
            torch.cat([crop.to(device, non_blocking=True) for crop in crops])
            for crops in (clean, randomized[:2], randomized[2:])
        )
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            with torch.no_grad():
                targets = teacher(clean)
            logits = head(torch.cat([vit(large), vit(small)]))
        loss = criterion(*(list(x.float().split(config.batch_size)) for x in (targets, logits)))
        loss.backward()
        nn.utils.clip_grad_norm_(student.parameters(), config.optim.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        update_momentum(student, teacher, config.teacher.momentum)
        if step % config.log_every == 0:
            synchronize(device)
            seconds, waited = timer.lap()
            rate = config.log_every * config.batch_size / seconds
            lines.append({"step": step, "pairs_per_s": rate, "data_wait": waited / seconds})
    return lines


def _loader(config: PretrainConfig, data: Path, device: torch.device, workers: int) -> Any:
    large, small = config.views.student

    def transform(local_crops: int) -> DINOTransform:
        return DINOTransform(
            global_crop_size=large.size,
            global_crop_scale=large.scale,
            local_crop_size=small.size,
            local_crop_scale=small.scale,
            n_local_views=local_crops,
            cj_prob=0,
            random_gray_scale=0,
            gaussian_blur=(0, 0, 0),
            solarization_prob=0,
        )

    shards = sorted(map(str, data.glob("train-*.tar")))
    pairs = (
        webdataset.WebDataset(shards, resampled=True, shardshuffle=False)
        .shuffle(1000)
        .decode("pil", only=["clean.jpg", "rand0.jpg"])
        .to_tuple("clean.jpg", "rand0.jpg")
        .map_tuple(transform(0), transform(small.count))
    )
    return torch.utils.data.DataLoader(
        pairs, config.batch_size, num_workers=workers, pin_memory=device.type == "cuda"
    )
