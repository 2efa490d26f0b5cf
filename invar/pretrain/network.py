"""A ViT with the heads that the loss terms ask for. Student and teacher are one each."""

import functools
from typing import Any, NamedTuple

import torch
from timm.layers import RotaryEmbeddingDinoV3
from timm.models.eva import EvaBlock
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from invar.encoder.acceleration import autocast
from invar.encoder.vit import run_vit

COMPILED_SHAPES = 64  # torch's default of 8 is soon used up, and it then runs uncompiled


class NetworkOutput(NamedTuple):
    cls: Tensor  # (crops, B, D), over every group of crops
    patches: list[Tensor]  # for each group, (crops, B, n, D), if a term reads them
    heads: dict[str, Tensor]  # by loss term, (crops, B, K)


class Network(nn.Module):
    def __init__(self, vit: Any, heads: dict[str, nn.Module], bf16: bool, patches: bool) -> None:
        super().__init__()
        self.vit, self.heads, self.bf16, self.compiled = vit, nn.ModuleDict(heads), bf16, False
        for name, parameter in vit.named_parameters():
            # Pooling layers come after the features, and DDP waits for every gradient.
            parameter.requires_grad &= not name.startswith(("attn_pool.", "fc_norm."))
        for module in vit.modules():
            if hasattr(module, "qkv_bias_separate"):
                module.qkv_bias_separate = True  # or timm reads qkv's weight and skips its adapter
        self.cls_only = not patches and can_skip_patches(vit)
        if self.cls_only:
            last = vit.blocks[-1]
            last.norm2.__class__ = type("ClsNorm", (_OnlyCls, type(last.norm2)), {})

    def forward(self, groups: list[Tensor]) -> NetworkOutput:
        """Each group is (crops, B, 3, S, S), with a size of its own."""
        cls, patches = [], []
        with autocast(groups[0].device, self.bf16, self.compiled):
            for crops in groups:
                features = run_vit(self.vit, crops.flatten(0, 1))
                cls.append(features.cls.unflatten(0, crops.shape[:2]))
                if not self.cls_only:
                    patches.append(features.patches.flatten(1, 2).unflatten(0, crops.shape[:2]))
            every_cls = torch.cat(cls)
            scores = {name: head(every_cls) for name, head in self.heads.items()}
        return NetworkOutput(every_cls, patches, scores)

    def speed_up(self, compile: bool) -> None:
        """Call this once it is on its device, and will not be copied again."""
        rope: Any = getattr(self.vit, "rope", None)
        if isinstance(rope, RotaryEmbeddingDinoV3) and not rope.aug_active:
            # timm builds this table on the CPU in every pass, and copying it stalls a GPU.
            vars(rope)["get_embed"] = functools.cache(rope.get_embed)
        self.compiled = compile
        if compile:  # block by block: once for all of them, and parameters keep their names
            torch._dynamo.config.recompile_limit = COMPILED_SHAPES
            for block in self.vit.blocks:
                block.compile(dynamic=False)


def can_skip_patches(vit: Any) -> bool:
    return vit.cls_token is not None and type(vit.blocks[-1]) in (Block, EvaBlock)


class _OnlyCls(nn.Module):
    """Before the last MLP, whose work on patches never reaches the CLS token. It saves 6%."""

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens[:, :1])


@torch.no_grad()
def update_teacher(teacher: Network, student: Network, momentum: float) -> None:
    """teacher = momentum * teacher + (1 - momentum) * student, in one fused call."""
    pairs = zip(teacher.parameters(), student.parameters(), strict=True)
    follows, trained = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
    torch._foreach_lerp_(follows, trained, 1 - momentum)
