"""Lets triton load after Mesa has.

Mesa's software renderer loads the system's LLVM with its symbols global. triton holds another
version of LLVM under the same names, so the dynamic linker binds it to Mesa's, and it crashes in
its initializers. torchvision, timm and torch's optimizers all import triton.
"""

import ctypes
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ExtensionFileLoader, PathFinder
from types import ModuleType

TRITON_LIBRARY = "triton._C.libtriton"


class _TritonFinder:
    """Opens triton's library so that it prefers its own symbols, just before it is imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if name == TRITON_LIBRARY and _llvm_is_global():
            found = PathFinder.find_spec(name, path)
            if found and isinstance(found.loader, ExtensionFileLoader):
                with suppress(OSError):  # The import that follows reports the failure.
                    ctypes.CDLL(found.origin, os.RTLD_NOW | os.RTLD_DEEPBIND)


def guard_triton() -> None:
    """Make any later import of triton safe. This imports nothing and changes no other import."""
    if hasattr(os, "RTLD_DEEPBIND"):
        sys.meta_path.insert(0, _TritonFinder())


def _llvm_is_global() -> bool:
    return hasattr(ctypes.CDLL(None), "LLVMContextCreate")
