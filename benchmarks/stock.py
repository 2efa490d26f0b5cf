"""Our recipes as a user would assemble them from webdataset, lightly and timm: the speed baseline.

It is given every easy advantage: no color augmentation, one pass for each crop size, and a fused
optimizer. For the default recipe it also reads no masks and pastes no backdrops.
"""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import webdataset
from lightly.loss import DINOLoss
from lightly.models.modules import DINOProjectionHead
from lightly.models.utils import update_momentum
from lightly.transforms.dino_transform import DINOTransform
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms import v2

from invar.encoder.lora import add_lora
from invar.encoder.vit import MEAN, STD
from invar.pretrain.config import PretrainConfig
from invar.pretrain.throughput import StepTimer, synchronize


class Dino(nn.Module):
    """The `paper` recipe: DINO's loss from 2 clean crops to 8 randomized ones."""

    def __init__(self, config: PretrainConfig, vit: Any) -> None:
        super().__init__()
        term = config.loss.prototype
        assert term is not None
        sizes = vit.embed_dim, term.hidden, term.bottleneck, term.prototypes
        self.config = config
        self.student = vit
        self.head = DINOProjectionHead(*sizes)
        self.teacher = copy.deepcopy(vit).requires_grad_(False)
        self.teacher_head = DINOProjectionHead(*sizes).requires_grad_(False)
        self.teacher_head.load_state_dict(self.head.state_dict())  # weight_norm cannot be copied.
        self.criterion = DINOLoss(term.prototypes)

    def transform(self) -> Callable[[Any], Any]:
        large, small = self.config.views.student
        clean, randomized = (
            DINOTransform(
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
            for local_crops in (0, small.count)
        )
        return lambda pair: [*clean(pair[0]), *randomized(pair[1])]

    def forward(self, crops: list[Tensor]) -> Tensor:
        clean, large, small = map(torch.cat, (crops[:2], crops[2:4], crops[4:]))
        with torch.no_grad():
            targets = self.teacher_head(self.teacher(clean))
        logits = self.head(torch.cat([self.student(large), self.student(small)]))
        views = (list(x.float().split(self.config.batch_size)) for x in (targets, logits))
        with torch.autocast(clean.device.type, enabled=False):
            return self.criterion(*views)

    def update_teacher(self) -> None:
        update_momentum(self.student, self.teacher, self.config.teacher.momentum)
        update_momentum(self.head, self.teacher_head, self.config.teacher.momentum)


class FeatureDistillation(nn.Module):
    """The default recipe: LoRA, and a cosine loss on a frozen teacher's tokens of the same crop."""

    def __init__(self, config: PretrainConfig, vit: Any) -> None:
        super().__init__()
        assert config.adapters
        self.config = config
        self.teacher = copy.deepcopy(vit).requires_grad_(False)
        self.student = vit
        add_lora(vit, config.adapters.rank, config.adapters.blocks)  # the same products as PEFT's

    def transform(self) -> Callable[[Any], Any]:
        crops = self.config.views.teacher
        return v2.Compose(
            [
                v2.RandomResizedCrop(crops.size, crops.scale),
                v2.RandomHorizontalFlip(),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(MEAN, STD),
                v2.ToPureTensor(),
            ]
        )

    def forward(self, crops: list[Tensor]) -> Tensor:
        clean, randomized = crops
        with torch.no_grad():
            targets = self.teacher.forward_features(clean)
        tokens = self.student.forward_features(randomized)
        return 1 - functional.cosine_similarity(tokens.float(), targets.float(), dim=-1).mean()

    def update_teacher(self) -> None:
        """It is frozen."""


def train(
    config: PretrainConfig, data: Path, device: torch.device, bf16: bool, workers: int
) -> list[dict[str, float]]:
    """Returns a line for each `config.log_every` steps, as invar's metrics.jsonl has."""
    architecture = config.backbone.removeprefix("random:")
    vit = timm.create_model(architecture, num_classes=0, global_pool="token")
    method = (Dino if config.loss.prototype else FeatureDistillation)(config, vit).to(device)
    if config.compile:  # Block by block, which takes a fraction of the time of the whole ViT.
        for block in (*method.student.blocks, *method.teacher.blocks):
            block.compile(dynamic=False)
    trained = [weight for weight in method.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, config.optim.lr, fused=True)
    pairs = (
        webdataset.WebDataset(
            sorted(map(str, data.glob("train-*.tar"))), resampled=True, shardshuffle=False
        )
        .shuffle(1000)
        .decode("pil", only=["clean.jpg", "rand0.jpg"])
        .to_tuple("clean.jpg", "rand0.jpg")
        .map(method.transform())
    )
    loader = torch.utils.data.DataLoader(
        pairs, config.batch_size, num_workers=workers, pin_memory=device.type == "cuda"
    )

    lines = []
    timer = StepTimer()
    for step, crops in zip(range(1, config.steps + 1), timer.timed(loader), strict=False):
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            loss = method([crop.to(device, non_blocking=True) for crop in crops])
        loss.backward()
        nn.utils.clip_grad_norm_(trained, config.optim.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        method.update_teacher()
        if step % config.log_every == 0:
            synchronize(device)
            seconds, waited = timer.lap()
            rate = config.log_every * config.batch_size / seconds
            lines.append({"step": step, "pairs_per_s": rate, "data_wait": waited / seconds})
    return lines
