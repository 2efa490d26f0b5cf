"""How closely int8 features follow those of fp32."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invar.errors import InvarError

MAX_PATCH_ERROR = 0.5


@dataclass(frozen=True)
class Agreement:
    """int8 beside fp32, on frames that calibration did not see.

    Attributes:
        patch_error: The RMS error of the patches, as a share of their RMS distance from their
            frame's mean patch. A policy reads that difference, and a cosine would flatter it.
    """

    frames: int
    patch_error: float
    mean_cosine: float
    least_cosine: float

    @classmethod
    def measure(cls, patches: list[Tensor], expected: list[Tensor]) -> "Agreement":
        """Compare each camera's (N, h, w, D) patches, and refuse those that are beyond use."""
        ours = torch.cat([x.flatten(0, 2) for x in patches])
        theirs = torch.cat([x.flatten(0, 2) for x in expected])
        centered = torch.cat([(x - x.mean(dim=(1, 2), keepdim=True)).flatten() for x in expected])
        error = float((ours - theirs).norm() / centered.norm())
        if not error <= MAX_PATCH_ERROR:
            raise InvarError(
                f"In int8, the patches of held-out frames would be off by {error:.0%}. Give --int8 "
                "a recording with more varied frames, or use the fp32 graph."
            )
        cosines = torch.cosine_similarity(ours, theirs)
        return cls(sum(map(len, patches)), error, float(cosines.mean()), float(cosines.min()))

    def __str__(self) -> str:
        return (
            f"On {self.frames} held-out frames, its patches are within {self.patch_error:.1%} of "
            f"fp32's (cosine {self.mean_cosine:.4f}, least {self.least_cosine:.3f})."
        )
