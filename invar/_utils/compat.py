"""Every use of a dependency's private interface, so that an upgrade can break only this file.

Each function has a test in tests/utils/test_compat.py. Imports are inside the functions, because
most of these dependencies are optional or slow to import.
"""

import functools
import signal
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invar._utils.processes import signal_handler

if TYPE_CHECKING:
    from torch import Tensor
    from torch._dynamo.exc import BackendCompilerFailed


@contextmanager
def _patched(owner: object, attribute: str, value: object) -> Iterator[None]:
    before = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        yield
    finally:
        setattr(owner, attribute, before)


def reset_accelerate() -> None:
    """Clear accelerate's singletons. Otherwise a second run keeps the first one's settings."""
    from accelerate.state import AcceleratorState, GradientState

    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def shut_down_workers(loader_iterator: Any) -> None:
    """End the worker processes of `iter(DataLoader(...))` now, and not when it is collected."""
    loader_iterator._shutdown_workers()


@contextmanager
def no_worker_death_handler() -> Iterator[None]:
    """Keep torch's SIGCHLD handler out, so that only `next(loader)` reports a dead worker.

    The handler raises wherever the main thread is, such as in the middle of an optimizer step,
    where nothing can be saved.
    """
    from torch.utils.data._utils import signal_handling

    with (
        _patched(signal_handling, "_SIGCHLD_handler_set", True),
        signal_handler(signal.SIGCHLD, signal.SIG_DFL),
    ):
        yield


@contextmanager
def recompile_limit(limit: int) -> Iterator[None]:
    """Let torch.compile keep this many graphs for one function before it falls back to eager."""
    from torch._dynamo import config

    with _patched(config, "recompile_limit", limit):
        yield


def compiler_error() -> "type[BackendCompilerFailed]":
    """What torch.compile raises when its backend fails. The cause is its `inner_exception`."""
    from torch._dynamo.exc import BackendCompilerFailed

    return BackendCompilerFailed


def fused_lerp_(tensors: Sequence["Tensor"], ends: Sequence["Tensor"], weight: float) -> None:
    """Do `tensor.lerp_(end, weight)` for every pair, in one fused call."""
    import torch

    torch._foreach_lerp_(list(tensors), list(ends), weight)


def has_onednn_linear() -> bool:
    import torch

    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_linear(inputs: "Tensor", weight: "Tensor", bias: "Tensor | None" = None) -> "Tensor":
    """Compute `inputs @ weight.T + bias` with oneDNN. It has no gradient."""
    import torch

    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


@contextmanager
def no_deepspeed_shm_comm() -> Iterator[None]:
    """Turn off DeepSpeed's CPU extension, which needs a compiler. Gloo does the same job."""
    from deepspeed import ops

    was_compatible = ops.__compatible_ops__.get("deepspeed_shm_comm", False)
    ops.__compatible_ops__["deepspeed_shm_comm"] = False
    try:
        yield
    finally:
        ops.__compatible_ops__["deepspeed_shm_comm"] = was_compatible


def relink_zero_optimizer_state(zero_optimizer: Any) -> None:
    """Map each weight to its optimizer state. ZeRO-2 does so when only the first group has any."""
    if getattr(zero_optimizer, "_hp_optimizer_states_linked", False):
        zero_optimizer._hp_optimizer_states_linked = False
        zero_optimizer._lazy_init_hp_params_optimizer_state()


def call_qkv_layers(vit: Any) -> None:
    """Make timm call each `qkv` layer. Otherwise it reads the weight and skips a LoRA adapter."""
    for module in vit.modules():
        if hasattr(module, "qkv_bias_separate"):
            module.qkv_bias_separate = True


def cache_rope_table(vit: Any) -> None:
    """Build DINOv3's RoPE table once for each grid, for a ViT that will not be moved or copied.

    timm builds it on the CPU in every forward pass, and copying it stalls a GPU.
    """
    from timm.layers import RotaryEmbeddingDinoV3

    rope = getattr(vit, "rope", None)
    if isinstance(rope, RotaryEmbeddingDinoV3) and not rope.aug_active:
        vars(rope)["get_embed"] = functools.cache(rope.get_embed)


def can_skip_patches(vit: Any) -> bool:
    """Whether `skip_patches_in_last_mlp` knows this ViT's kind of block."""
    from timm.models.eva import EvaBlock
    from timm.models.vision_transformer import Block

    return vit.cls_token is not None and type(vit.blocks[-1]) in (Block, EvaBlock)


def skip_patches_in_last_mlp(vit: Any) -> None:
    """Run the last MLP on the CLS token alone, which saves 6% and spoils the patch tokens.

    The layer before it gets a new class, so that torch.compile tells its block from the others.
    """
    norm = vit.blocks[-1].norm2
    norm_class = type(norm)

    def forward(self: Any, tokens: "Tensor") -> "Tensor":
        return norm_class.forward(self, tokens[:, :1])

    norm.__class__ = type("ClsNorm", (norm_class,), {"forward": forward})


@contextmanager
def tar_filter_argument() -> Iterator[None]:
    """Let `TarFile.extractall` take `filter=`, and ignore it, on Python before 3.11.4.

    mujoco_menagerie passes it, after it has checked the archive's SHA-256. Use this for no archive
    that is not trusted in that way.
    """
    if hasattr(tarfile, "data_filter"):
        yield
        return
    extract = tarfile.TarFile.extractall

    def extractall(*args: Any, filter: object = None, **options: Any) -> None:
        extract(*args, **options)

    with _patched(tarfile.TarFile, "extractall", extractall):
        yield


def set_world_size(accelerator: Any, world_size: int) -> None:
    """Correct the number of processes, which accelerate takes for 1 under DeepSpeed on a CPU."""
    accelerator.state.num_processes = world_size


def tracker_names() -> dict[str, bool]:
    """Each tracker that accelerate knows, and whether it is installed."""
    from accelerate import tracking

    installed = set(map(str, tracking.get_available_trackers()))
    return {name: name in installed for name in tracking.LOGGER_TYPE_TO_CLASS}


def attach_trackers(accelerator: Any, names: Sequence[str], folder: Path) -> None:
    """Choose the trackers of an accelerator that has been made already, and where they log."""
    from accelerate import tracking

    accelerator.project_configuration.set_directories(str(folder))
    accelerator.log_with = tracking.filter_trackers(list(names), folder)


@contextmanager
def captured_attention(block: Any) -> Iterator[list["Tensor"]]:
    """Yield a list that gains this timm block's attention weights, (B, heads, queries, keys)."""
    captured: list[Tensor] = []
    # The fused kernel never forms the weights. The unfused path passes them through dropout.
    with (
        _patched(block.attn, "fused_attn", False),
        block.attn.attn_drop.register_forward_hook(lambda _, __, weights: captured.append(weights)),
    ):
        yield captured


def embed_patches(vit: Any, pixels: Any) -> Any:
    """A timm ViT's tokens before its first norm: the prefix and the patches, with positions."""
    tokens = vit._pos_embed(vit.patch_embed(pixels))
    return tokens[0] if isinstance(tokens, tuple) else tokens  # Eva returns its RoPE table too.


def simplify_block_for_onnx(block: Any) -> None:
    """Make a timm block compute the same function in fewer passes over memory, for good."""
    import torch
    from timm.layers import LayerScale
    from timm.models.eva import EvaBlock
    from timm.models.vision_transformer import Block

    if not issubclass(type(block), Block | EvaBlock):
        return
    block.attn.fused_attn = False
    if getattr(getattr(block.mlp, "act", None), "approximate", None) == "none":
        # ONNX Runtime fuses GELU in this order of operations. torch exports another order.
        block.mlp.act.forward = lambda x: x * (torch.erf(x / 2**0.5) + 1) * 0.5
    for name, layer in (("ls1", block.attn.proj), ("ls2", block.mlp.fc2)):
        if isinstance(scale := getattr(block, name, None), LayerScale):
            with torch.no_grad():  # It is folded into the linear layer before it.
                layer.weight *= scale.gamma[:, None]
                if layer.bias is not None:
                    layer.bias *= scale.gamma
            setattr(block, name, torch.nn.Identity())
