"""A ViT with the heads that the loss terms ask for. Student and teacher are one each."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from invar.encoder.vit import run_vit


class Outputs(NamedTuple):
    cls: Tensor  # (crops, B, D), over every group of crops
    patches: list[Tensor]  # for each group, (crops, B, n, D)
    heads: dict[str, Tensor]  # by loss term, (crops, B, K)


class Network(nn.Module):
    def __init__(self, vit: Any, heads: dict[str, nn.Module]) -> None:
        super().__init__()
        self.vit, self.heads = vit, nn.ModuleDict(heads)
        for name, parameter in vit.named_parameters():
            # Pooling layers come after the features, and DDP waits for every gradient.
            parameter.requires_grad = not name.startswith(("attn_pool.", "fc_norm."))

    def forward(self, groups: list[Tensor]) -> Outputs:
        """Each group is (crops, B, 3, S, S), with a size of its own."""
        cls, patches = [], []
        for crops in groups:
            features = run_vit(self.vit, crops.flatten(0, 1))
            cls.append(features.cls.unflatten(0, crops.shape[:2]))
            patches.append(features.patches.flatten(1, 2).unflatten(0, crops.shape[:2]))
        every_cls = torch.cat(cls)
        return Outputs(
            every_cls, patches, {name: head(every_cls) for name, head in self.heads.items()}
        )

    def compile_blocks(self) -> None:
        """Block by block: it compiles once for all of them, and parameters keep their names."""
        for block in self.vit.blocks:
            block.compile(dynamic=False)


@torch.no_grad()
def update_teacher(teacher: Network, student: Network, momentum: float) -> None:
    """teacher = momentum * teacher + (1 - momentum) * student, in one fused call."""
    if momentum < 1:
        torch._foreach_lerp_(list(teacher.parameters()), list(student.parameters()), 1 - momentum)
