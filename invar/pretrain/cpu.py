"""What makes training on a CPU quicker."""

from invar.pretrain.views import ViewsConfig

# Of student crops in one pass. Larger passes take more memory, and are no quicker.
PIXELS_PER_PASS = 650_000


def passes(views: ViewsConfig, pairs: int) -> int:
    pixels = pairs * sum(crops.count * crops.size**2 for crops in views.student)
    return min(pairs, -(-pixels // PIXELS_PER_PASS))
