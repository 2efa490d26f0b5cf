"""Mixed precision, and the fastest kernels for a ViT on this processor."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from invar._utils.compat import has_onednn_linear, onednn_linear


@contextmanager
def autocast(device: torch.device, bf16: bool, compiled: bool = False) -> Iterator[None]:
    """`torch.autocast` to bf16 or not at all, with faster kernels for uncompiled code on a CPU."""
    eager_cpu = device.type == "cpu" and not compiled
    with (
        torch.autocast(device.type, torch.bfloat16, enabled=bf16),
        OneDnnLinearLayers() if eager_cpu and not bf16 and _onednn_is_quicker() else nullcontext(),
        UnfusedAttention() if eager_cpu and bf16 and torch.is_grad_enabled() else nullcontext(),
    ):
        yield


def has_bf16(device: torch.device) -> bool:
    """Whether the device has instructions for bf16. Without them, bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool({"avx512_bf16", "amx_bf16"} & _cpu_flags())


@functools.cache
def _cpu_flags() -> set[str]:
    with suppress(OSError):
        return set(Path("/proc/cpuinfo").read_text().split())
    return set()


def _onednn_is_quicker() -> bool:
    """torch multiplies fp32 matrices with Intel's MKL, which leaves AMD's AVX-512 unused.

    oneDNN uses it, but is the slower of the two where there is none. The choice goes by the
    processor and not by a timing, so that a resumed run rounds as before.
    """
    return {"AuthenticAMD", "avx512f"} <= _cpu_flags() and has_onednn_linear()


class UnfusedAttention(TorchFunctionMode):
    """A mode that computes attention by plain matrix products when it needs a gradient.

    On a CPU in bf16, the fused kernel's backward pass takes five times as long.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_plain = len(args) == 3 and not any(
            torch.is_tensor(option) or option for option in kwargs.values()
        )
        if func is functional.scaled_dot_product_attention and is_plain and args[0].requires_grad:
            query, key, value = args
            return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(dim=-1) @ value
        return func(*args, **kwargs)


class OneDnnLinearLayers(TorchFunctionMode):
    """A mode that runs every linear layer, forward and backward, through oneDNN."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_linear if func is functional.linear else func)(*args, **kwargs or {})


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _OneDnnLinear.apply(input, weight, bias)


def _transposed_product(left: Tensor, right: Tensor) -> Tensor:
    """Compute left.T @ right. oneDNN copies its first operand, so that is the narrower one."""
    if left.shape[1] <= right.shape[1] or len(left) < right.shape[1]:
        return onednn_linear(left.T, right.T)
    return onednn_linear(right.T, left.T).T


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tokens: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(tokens if context.needs_input_grad[1] else None, weight)
        return onednn_linear(tokens, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        tokens, weight = context.saved_tensors
        for_tokens, for_weight, for_bias = context.needs_input_grad
        rows = gradients[0].flatten(0, -2)
        return (
            onednn_linear(gradients[0], weight.T) if for_tokens else None,
            _transposed_product(rows, tokens.flatten(0, -2)) if for_weight else None,
            rows.sum(dim=0) if for_bias else None,
        )
