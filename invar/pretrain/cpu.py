"""What makes training on a CPU quicker."""

import ctypes
import platform

from invar.pretrain.views import ViewsConfig

# Of student crops in one pass. Larger passes take more memory, and are no quicker.
PIXELS_PER_PASS = 650_000


def passes(views: ViewsConfig, pairs: int) -> int:
    pixels = pairs * sum(crops.count * crops.size**2 for crops in views.student)
    return min(pairs, -(-pixels // PIXELS_PER_PASS))


def reuse_freed_memory() -> None:
    """Or glibc gives each step's activations back, and a tenth of the next goes on page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's names for them
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 32 * 2**20)
