"""A ViT's transformer blocks as plain matrices, each of which can add itself to a graph."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from timm.layers import Attention, LayerNorm, Mlp, RotaryEmbeddingDinoV3, SwiGLU
from timm.models.eva import EvaAttention, EvaBlock
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from invar.encoder.onnx.builder import GraphBuilder, Value

_KNOWN_PARAMETERS = (
    *("norm1.", "attn.qkv.", "attn.q_bias", "attn.v_bias", "attn.proj.", "ls1.", "gamma_1"),
    *("norm2.", "mlp.fc", "ls2.", "gamma_2"),
)


class Projection(Protocol):
    """A linear layer in any precision."""

    def emit(self, graph: GraphBuilder, tokens: Value) -> Value: ...


@dataclass(frozen=True)
class Linear:
    """y = x @ weight + bias, with a weight of shape (inputs, outputs)."""

    weight: Tensor
    bias: Tensor

    def emit(self, graph: GraphBuilder, tokens: Value) -> Value:
        product = graph("MatMul", tokens, self.weight)
        return graph("Add", product, self.bias) if self.bias.any() else product

    def then(self, scale: Tensor | float, shift: Tensor | float = 0) -> "Linear":
        """The layer that gives y * scale + shift."""
        return Linear(self.weight * scale, self.bias * scale + shift)


@dataclass(frozen=True)
class Norm:
    """LayerNorm."""

    weight: Tensor
    bias: Tensor
    eps: float

    def emit(self, graph: GraphBuilder, tokens: Value) -> Value:
        return graph("LayerNormalization", tokens, self.weight, self.bias, epsilon=self.eps)

    def then(self, scale: Tensor, shift: Tensor) -> "Norm":
        """The layer that gives y * scale + shift."""
        return Norm(self.weight * scale, self.bias * scale + shift, self.eps)


@dataclass(frozen=True)
class TransformerBlock:
    """A pre-norm block. LayerScale and the attention's scale are folded into the linear layers.

    Attributes:
        gate: The branch of a SwiGLU that goes through SiLU. If there is none, the MLP uses GELU.
        logit_scales: For each head, if queries and keys are to be rounded to 8 and 7 bits, the
            factor that turns their products into logits.
    """

    heads: int
    width: int
    is_rotary: bool
    norm1: Norm
    query: Projection
    key: Projection
    value: Projection
    proj: Projection
    norm2: Norm
    fc1: Projection
    gate: Projection | None
    fc2: Projection
    logit_scales: Tensor | None = None

    @property
    def is_quantized(self) -> bool:
        return self.logit_scales is not None


def is_standard(vit: Any) -> bool:
    """Whether `read_blocks` knows every part of this ViT, as it does for DINOv2 and DINOv3."""
    rope = getattr(vit, "rope", None)
    return (
        (rope is None or (type(rope) is RotaryEmbeddingDinoV3 and rope.rotate_half))
        and all(_is_layer_norm(x) or type(x) is nn.Identity for x in (vit.norm_pre, vit.norm))
        and type(vit.patch_embed.norm) is nn.Identity
        and all(map(_is_standard_block, vit.blocks))
    )


def read_blocks(vit: Any) -> list[TransformerBlock]:
    is_rotary = getattr(vit, "rope", None) is not None
    return [_read_block(block, is_rotary) for block in vit.blocks]


def read_norm(norm: Any) -> Norm:
    return Norm(norm.weight.detach(), norm.bias.detach(), norm.eps)


def _is_layer_norm(module: Any) -> bool:
    return type(module) in (LayerNorm, nn.LayerNorm) and module.bias is not None


def _is_standard_block(block: Any) -> bool:
    if type(block) not in (Block, EvaBlock) or type(block.attn) not in (Attention, EvaAttention):
        return False
    mlp = block.mlp
    is_gelu = type(mlp) is Mlp and type(mlp.act) is nn.GELU and mlp.act.approximate == "none"
    return (
        (is_gelu or (type(mlp) is SwiGLU and type(mlp.act) is nn.SiLU))
        and all(map(_is_layer_norm, (block.norm1, block.norm2)))
        and all(name.startswith(_KNOWN_PARAMETERS) for name, _ in block.named_parameters())
        and type(block.attn.q_norm) is nn.Identity
    )


@torch.no_grad()
def _read_block(block: Any, is_rotary: bool) -> TransformerBlock:
    attention = block.attn
    qkv = _read_linear(attention.qkv)
    biases = qkv.bias.chunk(3)
    if getattr(attention, "q_bias", None) is not None:
        biases = (attention.q_bias.detach(), biases[1], attention.v_bias.detach())
    query, key, value = map(Linear, qkv.weight.chunk(3, dim=1), biases)
    proj = _read_linear(attention.proj)
    # Each row of attention sums to one, so the values' bias can wait for the next layer. The keys'
    # bias shifts all of a row's logits alike, unless RoPE rotates it.
    proj = proj.then(1, value.bias @ proj.weight)
    value = value.then(1, -value.bias)
    key = key if is_rotary else key.then(1, -key.bias)
    parameters = dict(block.named_parameters())
    scales = [parameters.get(f"ls{n}.gamma", parameters.get(f"gamma_{n}", 1.0)) for n in (1, 2)]
    is_gated = type(block.mlp) is SwiGLU
    return TransformerBlock(
        heads=attention.num_heads,
        width=len(query.bias),
        is_rotary=is_rotary,
        norm1=read_norm(block.norm1),
        query=query.then(attention.scale),
        key=key,
        value=value,
        proj=proj.then(scales[0]),
        norm2=read_norm(block.norm2),
        fc1=_read_linear(block.mlp.fc1_x if is_gated else block.mlp.fc1),
        gate=_read_linear(block.mlp.fc1_g) if is_gated else None,
        fc2=_read_linear(block.mlp.fc2).then(scales[1]),
    )


def _read_linear(layer: Any) -> Linear:
    bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias.detach()
    return Linear(layer.weight.detach().T, bias)
