"""Running a ViT at the speed that this processor can."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


@contextmanager
def autocast(device: torch.device, bf16: bool, compiled: bool = False) -> Iterator[None]:
    eager_cpu = device.type == "cpu" and not compiled
    with (
        torch.autocast(device.type, torch.bfloat16, enabled=bf16),
        _quick_linear_layers() if eager_cpu and not bf16 else nullcontext(),
        UnfusedAttention() if eager_cpu and bf16 and torch.is_grad_enabled() else nullcontext(),
    ):
        yield


def has_bf16(device: torch.device) -> bool:
    """Whether it has instructions for bf16. Without them, bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool({"avx512_bf16", "amx_bf16"} & _cpu_words())


@functools.cache
def _cpu_words() -> set[str]:
    with suppress(OSError):
        return set(Path("/proc/cpuinfo").read_text().split())
    return set()


def _quick_linear_layers() -> AbstractContextManager[Any]:
    """torch multiplies fp32 matrices with Intel's MKL, which leaves AMD's AVX-512 unused.

    oneDNN uses it, but is the slower of the two where there is none. The choice goes by the
    processor and not by a timing, so that a resumed run rounds as before.
    """
    return OneDnnLinearLayers() if _onednn_is_quicker() else nullcontext()


def _onednn_is_quicker() -> bool:
    suits = {"AuthenticAMD", "avx512f"} <= _cpu_words()
    return suits and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class UnfusedAttention(TorchFunctionMode):
    """On a CPU in bf16, the fused kernel's backward pass takes five times as long as this one's."""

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
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_linear if func is functional.linear else func)(*args, **kwargs or {})


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _Linear.apply(input, weight, bias)


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias."""
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")


def _outer(left: Tensor, right: Tensor) -> Tensor:
    """left.T @ right. oneDNN copies its first operand, so that should be the narrower one."""
    if left.shape[1] <= right.shape[1] or len(left) < right.shape[1]:
        return _product(left.T, right.T)
    return _product(right.T, left.T).T


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tokens: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(tokens if context.needs_input_grad[1] else None, weight)
        return _product(tokens, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (tokens, weight) = gradients, context.saved_tensors
        rows, needs = gradient.flatten(0, -2), context.needs_input_grad
        return (
            _product(gradient, weight.T) if needs[0] else None,
            _outer(rows, tokens.flatten(0, -2)) if needs[1] else None,
            rows.sum(dim=0) if needs[2] else None,
        )
