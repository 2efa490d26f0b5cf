"""What a loss term is, and what it is given.

docs/contributing.md shows how to add one, under "Adding a loss term".

Shapes: B pairs, T teacher crops and V student crops of each, N patches in a teacher's crop and n in
a student's, D features, and K outputs of a head.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from invar.config import NonNegative, settings

MIN_AREA = 4  # patches, so that a sliver at a crop's edge does not take most of its loss


class NetworkOutput(NamedTuple):
    """The student's or the teacher's features. They may be bf16, so call `.float()` on them."""

    cls: Tensor  # (crops, B, D), over every group of crops
    patches: list[Tensor]  # (crops, B, n, D) for each group, if any term NEEDS_ALIGNED
    heads: dict[str, Tensor]  # (crops, B, K), by the name of the loss term


class PatchPixels(NamedTuple):
    """What is known of a square grid of samples within each of a student's patches."""

    part_ids: Tensor  # (V, B, n, samples)
    has_backdrop: Tensor  # (V, B): whether the crop's scenery was replaced
    is_anchored: Tensor  # (V, B): whether the teacher saw the same backdrop
    colors: Tensor  # (V, B, n, samples, 3): what the teacher saw there, as RGB in [0, 1]


class Windows(NamedTuple):
    """Where one group of aligned student crops lies in the teacher's crops."""

    teacher_crops: list[int]  # (V,): the teacher's crop that each lies in
    patch_index: Tensor  # (V, B, n): indices into that crop's N patches
    pixels: PatchPixels | None = None  # if the recipe needs masks


class LossInputs(NamedTuple):
    """All that a loss term is given, for one micro-batch. The teacher's part has no gradient."""

    student: NetworkOutput
    teacher: NetworkOutput
    windows: list[Windows | None]  # for each group of student crops, if it is aligned
    progress: float  # through the run, from 0 to 1


@settings
class LossTermConfig(ABC):
    """The settings of one loss term, and what it needs of the rest of the recipe."""

    NEEDS_ALIGNED: ClassVar = False
    """Whether it reads patch tokens, and so needs a group of aligned student crops."""
    NEEDS_TWO_ALIGNED: ClassVar = False
    """Whether it compares two groups of aligned student crops with each other."""
    NEEDS_MASKS: ClassVar = False
    """Whether it reads `Windows.pixels`, which comes from the simulator's segmentation."""
    FLATTENS_SCENERY: ClassVar = False
    """Whether it gives all scenery one feature on purpose, which would look like collapse."""
    READS_ANCHORED: ClassVar = False
    """Whether it allows for a teacher that sees the student's backdrop."""

    weight: NonNegative = 1.0
    """This term's weight in the total loss. 0 turns it off."""

    @abstractmethod
    def build(self, name: str) -> "LossTerm":
        """Make the module. `name` is this term's field in `LossConfig`."""

    @property
    def num_cls_tokens(self) -> int:
        """How many of the backbone's CLS tokens `LossTerm.make_head` needs."""
        return 0


class LossTerm(nn.Module):
    """One term of the loss. `forward(inputs: LossInputs)` returns it as a scalar, unweighted.

    The scalar must be a mean over the batch of a loss for each pair. The result then does not
    depend on how ranks and micro-batches split the batch.
    """

    def __init__(self, config: LossTermConfig, name: str) -> None:
        super().__init__()
        self.config = config
        self.name = name

    def make_head(self, dim: int, cls_tokens: Tensor | None) -> nn.Module | None:
        """A module for both networks to apply to their CLS tokens, which gives `heads[self.name]`.

        The optimizer trains a head, and never the term's own parameters. `cls_tokens` are the
        backbone's, to initialize it from. They are None when a checkpoint has the head's weights.
        """
        return None

    def end_step(self, sum_over_ranks: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """Update running state after an optimizer step, and return metrics to log.

        Keep such state in buffers, which checkpoints save.
        """
        return {}


class AlignedPatches(NamedTuple):
    """One group of aligned student crops, beside the teacher's crops that they lie in."""

    student: Tensor  # (V, B, n, D)
    teacher: Tensor  # (V, B, N, D)
    patch_index: Tensor  # (V, B, n): student patch i shows what teacher patch patch_index[i] does
    pixels: PatchPixels | None

    def in_window(self, teacher: Tensor) -> Tensor:
        """Select the teacher's patches that the student sees: (V, B, N, X) -> (V, B, n, X)."""
        return teacher.take_along_dim(self.patch_index[..., None], dim=2)

    def same_place(self, other: "AlignedPatches") -> Tensor:
        """(V, B, n, m) bool: whether a patch here and a patch of `other` show one position."""
        return self.patch_index[..., None] == other.patch_index[..., None, :]

    def weights(self, salience: float) -> Tensor:
        """(V, B, n): a weight for each patch, with mean 1 in each crop.

        A share `salience` of the weight goes to patches by their cosine distance from the teacher's
        median patch. That median is mostly table, so robot and objects count for more.
        """
        median = self.teacher.median(dim=2, keepdim=True).values
        distance = 1 - functional.cosine_similarity(self.teacher, median, dim=-1)
        distance = distance.gather(2, self.patch_index).clamp(min=1e-4)
        return 1 - salience + salience * distance / distance.mean(dim=2, keepdim=True)


def aligned_patches(inputs: LossInputs) -> Iterator[AlignedPatches]:
    """Yield each group of aligned student crops beside the teacher's patches, in fp32."""
    for student, windows in zip(inputs.student.patches, inputs.windows, strict=True):
        if windows is not None:
            teacher = torch.stack([inputs.teacher.patches[0][i] for i in windows.teacher_crops])
            yield AlignedPatches(
                student.float(), teacher.float(), windows.patch_index, windows.pixels
            )


def area_weights(mask: Tensor) -> Tensor:
    """(V, B, n, samples) in [0, 1] -> (V, B, n): each patch's share of its crop's masked area."""
    coverage = mask.float().mean(dim=-1)
    return coverage / coverage.sum(dim=2, keepdim=True).clamp(min=MIN_AREA)
