"""Pictures of both models' features, for a real frame and the simulated one most like it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from invar.data.real import sampling
from invar.data.real.clips import Clip
from invar.data.real.sampling import bootstrap_spans, decode_spans, subsample_spans
from invar.eval.models import EvalModel, ModelPair, batches
from invar.metrics.matching import mutual_matches
from invar.metrics.pca import PcaPalette
from invar.report import panels

SIZE = 336
BASIS_FRAMES = 8  # The PCA is fitted on this many real frames, and as many simulated ones.
SIM_FRAMES = 48
MATCHES = 14
NAMES = ("Backbone", "Encoder")


class FrameFigures(NamedTuple):
    """A frame's sheets by name, and the share of it that each model's attention covers."""

    sheets: dict[str, Image.Image]
    attention_spread: list[float]


class Viewer:
    """Draws the attention, PCA colors and sim-to-real matches of a clip's frames."""

    def __init__(
        self,
        models: ModelPair,
        real: Clip,
        sim: Sequence[Clip] = (),
        size: int = SIZE,
        sim_frames: int = SIM_FRAMES,
    ) -> None:
        self.models = models.backbone, models.encoder
        patch_size = models.encoder.encoder.patch_size
        self.shape = sampling.working_frame_size(sampling.native_frame_size(real), size, patch_size)
        sim_frames = min(sim_frames, SIM_FRAMES)
        self.sim = (
            list(decode_spans(subsample_spans(bootstrap_spans(sim), sim_frames), self.shape))
            if sim
            else []
        )
        samples = list(
            decode_spans(subsample_spans(bootstrap_spans([real]), BASIS_FRAMES), self.shape)
        )
        samples += self.sim[:: max(1, sim_frames // BASIS_FRAMES)]
        # One basis serves every frame, real and simulated, so that a color keeps its meaning.
        self.palettes = [PcaPalette(_patches(model, samples)) for model in self.models]
        if self.sim:
            self.sim_patches = functional.normalize(_patches(models.backbone, self.sim), dim=-1)

    def draw(self, frame: np.ndarray) -> FrameFigures:
        frames = [frame]
        if self.sim:
            # The backbone picks the simulated frame, so that the choice cannot favor the encoder.
            similarity = self.sim_patches.flatten(1) @ _patches(self.models[0], frames).flatten()
            frames.append(self.sim[int(similarity.argmax())])
        attention = [[Image.fromarray(pixels)] for pixels in frames]
        pca = [[Image.fromarray(pixels)] for pixels in frames]
        matches = []
        spreads = []
        for model, palette in zip(self.models, self.palettes, strict=True):
            patches, weights = model.patches_and_attention(np.stack(frames))
            for row, pixels in enumerate(frames):
                attention[row].append(panels.attention(pixels, weights[row]))
                pca[row].append(panels.patch_colors(pixels, palette(patches[row])))
            if self.sim:
                points = mutual_matches(patches[1], patches[0], MATCHES)
                matches.append(panels.matches(frames[1], frame, points))
            spreads.append(_attention_spread(weights[0]))
        headings = ["Real above, simulated below" if self.sim else "Frame", *NAMES]
        sheets = {
            "attention": panels.sheet(attention, headings),
            "pca": panels.sheet(pca, headings),
        }
        if matches:
            sheets["matches"] = panels.sheet([matches], [f"{name}: sim to real" for name in NAMES])
        return FrameFigures(sheets, spreads)


def _patches(model: EvalModel, frames: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.cat([model.patches_and_attention(batch)[0] for batch in batches(frames, 4)])


def _attention_spread(weights: torch.Tensor) -> float:
    """The attention's perplexity, exp(entropy), divided by the number of patches."""
    return torch.special.entr(weights / weights.sum()).sum().exp().item() / weights.numel()
