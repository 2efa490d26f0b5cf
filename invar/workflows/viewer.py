"""What the backbone and the encoder see in a real frame, and in the simulated one most like it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from invar.data.real import sampling
from invar.data.real.clips import Clip
from invar.data.real.sampling import frames_of, spans_of, thin
from invar.eval.models import EvalModel, ModelPair, batches
from invar.metrics.matching import mutual_matches
from invar.metrics.pca import Palette
from invar.report import panels

SIZE = 336
BASIS_FRAMES = 8  # of each side
TWIN_FRAMES = 48
MATCHES = 14
NAMES = ("Backbone", "Encoder")


class Drawn(NamedTuple):
    sheets: dict[str, Image.Image]
    spread: list[float]  # for each network: the share of the frame that its attention covers


class Viewer:
    def __init__(
        self, subjects: ModelPair, real: Clip, sim: Sequence[Clip] = (), size: int = SIZE
    ) -> None:
        self.subjects = subjects.backbone, subjects.encoder
        patch_size = subjects.encoder.encoder.patch_size
        self.shape = sampling.working_shape(sampling.native_shape(real), size, patch_size)
        self.twins = list(frames_of(thin(spans_of(sim), TWIN_FRAMES), self.shape)) if sim else []
        samples = [
            *frames_of(thin(spans_of([real]), BASIS_FRAMES), self.shape),
            *self.twins[:: TWIN_FRAMES // BASIS_FRAMES],
        ]
        # One basis for every frame, real and simulated, so that a colour keeps its meaning.
        self.palettes = [Palette(_patches(subject, samples)) for subject in self.subjects]
        if self.twins:
            self.twin_patches = _unit(_patches(subjects.backbone, self.twins))

    def draw(self, frame: np.ndarray) -> Drawn:
        frames = [frame]
        if self.twins:  # the backbone chooses, so that the choice cannot favour the encoder
            likeness = self.twin_patches.flatten(1) @ _patches(self.subjects[0], frames).flatten()
            frames.append(self.twins[int(likeness.argmax())])
        seen = [subject.patches_and_attention(np.stack(frames)) for subject in self.subjects]
        attention, pca = [], []
        for row, pixels in enumerate(frames):
            maps = (panels.attention(pixels, weights[row]) for _, weights in seen)
            colours = (
                panels.patch_colours(pixels, palette(patches[row]))
                for palette, (patches, _) in zip(self.palettes, seen, strict=True)
            )
            attention.append([Image.fromarray(pixels), *maps])
            pca.append([Image.fromarray(pixels), *colours])
        headings = ["Real above, simulated below" if self.twins else "Frame", *NAMES]
        sheets = {
            "attention": panels.sheet(attention, headings),
            "pca": panels.sheet(pca, headings),
        }
        if self.twins:
            ends = (mutual_matches(patches[1], patches[0], MATCHES) for patches, _ in seen)
            lines = [panels.matches(frames[1], frame, one) for one in ends]
            sheets["matches"] = panels.sheet([lines], [f"{name}: sim to real" for name in NAMES])
        return Drawn(sheets, [_spread(weights[0]) for _, weights in seen])


def _patches(subject: EvalModel, frames: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.cat([subject.patches_and_attention(batch)[0] for batch in batches(frames, 4)])


def _unit(patches: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(patches, dim=-1)


def _spread(weights: torch.Tensor) -> float:
    """e to the entropy, over the number of patches."""
    return torch.special.entr(weights / weights.sum()).sum().exp().item() / weights.numel()
