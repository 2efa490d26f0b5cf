"""The network class of both the student and the teacher."""

from typing import Any

import torch
from torch import Tensor, nn

from invar._utils import compat
from invar.encoder.acceleration import autocast
from invar.encoder.vit import run_vit
from invar.pretrain.losses.base import NetworkOutput


class Network(nn.Module):
    """A ViT, with a head on its CLS token for each loss term that asks for one."""

    def __init__(self, vit: Any, heads: dict[str, nn.Module], bf16: bool, patches: bool) -> None:
        """`patches` says whether any loss term reads the patch tokens."""
        super().__init__()
        self.vit = vit
        self.heads = nn.ModuleDict(heads)
        self.bf16 = bf16
        self.compiled = False
        for name, parameter in vit.named_parameters():
            # Pooling layers come after the features, and DDP waits for every gradient.
            parameter.requires_grad &= not name.startswith(("attn_pool.", "fc_norm."))
        compat.call_qkv_layers(vit)
        self.cls_only = not patches and compat.can_skip_patches(vit)
        if self.cls_only:
            compat.skip_patches_in_last_mlp(vit)

    def forward(self, crop_groups: list[Tensor]) -> NetworkOutput:
        """Each group is (crops, B, 3, S, S), with a size of its own."""
        cls_groups = []
        patches = []
        with autocast(crop_groups[0].device, self.bf16, self.compiled):
            for crops in crop_groups:
                features = run_vit(self.vit, crops.flatten(0, 1))
                cls_groups.append(features.cls.unflatten(0, crops.shape[:2]))
                if not self.cls_only:
                    patches.append(features.patches.flatten(1, 2).unflatten(0, crops.shape[:2]))
            cls = torch.cat(cls_groups)
            logits = {name: head(cls) for name, head in self.heads.items()}
        return NetworkOutput(cls, patches, logits)

    def speed_up(self, compile: bool) -> None:
        """Call this once the network is on its device, and will not be copied again.

        Blocks are compiled one by one, so they share a graph and the weights keep their names.
        """
        compat.cache_rope_table(self.vit)
        self.compiled = compile
        if compile:
            for block in self.vit.blocks:
                block.compile(dynamic=False)
