"""Two reads on a user's own recording, neither of which needs a label to be made."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional

from invar._utils.progress import Advance
from invar.data.real import sampling
from invar.data.real.clips import Clip
from invar.data.real.positions import gripper_positions
from invar.data.real.recording import Recording
from invar.data.real.sampling import Span, frames_of, labels, thin
from invar.eval import augmentations
from invar.eval.correspondence import count_correspondences
from invar.eval.models import EvalModel, batches
from invar.eval.retention.probe import Probe, RetentionConfig, evenly
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap
from invar.metrics.regression import best_penalty, fit_ridge

CORRESPONDENCE_FRAMES = 100
GRIPPER_FRAMES = 400
GRIPPER_GRID = (4, 6)  # cells that the patches are averaged into
MAX_FOLDS = 15


def reads_of(
    recording: Recording, camera: str, settings: RetentionConfig, field: str | None = None
) -> list[Probe]:
    """Correspondence, and the gripper too if enough episodes say where it was."""
    correspondence = CorrespondenceProbe(recording, camera, settings)
    positions = gripper_positions(recording, recording.of(camera), field)
    if len(positions) >= sampling.MIN_EPISODES:
        return [Gripper(recording, camera, settings, positions), correspondence]
    correspondence.warnings = [
        *correspondence.warnings,
        f"The gripper is not read: {len(positions)} episodes of {recording.path} give its "
        f"position, and {sampling.MIN_EPISODES} must. --positions names the field that holds it.",
    ]
    return [correspondence]


class _OnRecording(Probe):
    def __init__(self, recording: Recording, camera: str, settings: RetentionConfig) -> None:
        self.size, self.native = settings.size, sampling.native_shape(recording.of(camera)[0])
        self.inputs = asdict(settings) | {"real": recording.fingerprint, "camera": camera}
        self.problems = recording.problems

    def frames(self, subject: EvalModel, spans: list[Span]) -> Iterator[np.ndarray]:
        patch_size = subject.encoder.patch_size
        return frames_of(spans, sampling.working_shape(self.native, self.size, patch_size))


class CorrespondenceProbe(_OnRecording):
    name = "correspondence"

    def __init__(self, recording: Recording, camera: str, settings: RetentionConfig) -> None:
        super().__init__(recording, camera, settings)
        clips = recording.of(camera)
        spans = sampling.spans_of(clips)
        chosen = settings.in_split([span.name for span in spans], recording.path)
        spans = [span for span, keep in zip(spans, chosen, strict=True) if keep]
        self.spans = thin(spans, min(settings.limit, CORRESPONDENCE_FRAMES))
        self.work = len(labels(self.spans))
        self.samples = {"frames": self.work, "episodes": len({span.clip for span in self.spans})}
        caveat = sampling.caveat(clips, str(recording.path), sampling.MIN_EPISODES)
        self.warnings = [caveat] if caveat else []

    def measure(self, subject: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        found, counted = count_correspondences(subject, self.frames(subject, self.spans), advance).T
        return {"correspondence": intervals.ratio(found, counted, labels(self.spans))}


class Gripper(_OnRecording):
    """A ridge probe is fitted on frames as recorded, and scored on episodes left out of it."""

    name = "gripper"

    def __init__(
        self,
        recording: Recording,
        camera: str,
        settings: RetentionConfig,
        positions: dict[Clip, np.ndarray],
    ) -> None:
        super().__init__(recording, camera, settings)
        spans = [Span(clip, range(len(rows)), clip.episode) for clip, rows in positions.items()]
        share = max(1, min(settings.limit, GRIPPER_FRAMES) // len(spans))
        self.spans = [
            part for span in evenly(spans, GRIPPER_FRAMES) for part in thin([span], share)
        ]
        self.targets = torch.from_numpy(
            np.concatenate([positions[span.clip][list(span.numbers)] for span in self.spans])
        )
        self.episodes = np.array(labels(self.spans))
        self.scored = settings.in_split(self.episodes.tolist(), recording.path)
        self.inputs["positions"] = round(self.targets.sum().item(), 6)
        self.work = len(self.episodes) + int(self.scored.sum())
        self.samples = {
            "frames": int(self.scored.sum()),
            "episodes": len(set(self.episodes[self.scored])),
        }

    def measure(self, subject: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        scored = [span for span in self.spans if span.name in self.episodes[self.scored]]
        relit = (
            augmentations.relight(x, augmentations.rng_of(x)) for x in self.frames(subject, scored)
        )
        plain = _cells(subject, self.frames(subject, self.spans), advance)
        changed = torch.zeros_like(plain)
        changed[self.scored] = _cells(subject, relit, advance)
        # A ridge's weights lie in the span of its rows, which is far smaller than their width.
        basis = torch.linalg.qr(plain.T).Q
        plain, changed = plain @ basis, changed @ basis
        groups = torch.from_numpy(np.unique(self.episodes, return_inverse=True)[1])
        guesses = self.targets.new_zeros(3, *self.targets.shape)
        for fold in (groups % MAX_FOLDS).unique():
            out = groups % MAX_FOLDS == fold
            features, targets = plain[~out], self.targets[~out]
            others = groups[~out].unique(return_inverse=True)[1]
            probe = fit_ridge(features, targets, best_penalty(features, targets, others))
            guesses[0, out], guesses[1, out] = probe(plain[out]), probe(changed[out])
            guesses[2, out] = targets.mean(dim=0)
        errors = (guesses - self.targets).norm(dim=2).numpy()[:, self.scored]
        names = "gripper_error", "gripper_error_relit", "gripper_error_blind"
        episodes = self.episodes[self.scored].tolist()
        return {n: intervals.mean(row, episodes) for n, row in zip(names, errors, strict=True)}


def _cells(subject: EvalModel, frames: Iterator[np.ndarray], advance: Advance) -> Tensor:
    rows = []
    for batch in batches(frames):
        patches = rearrange(subject.features(batch).patches, "b h w d -> b d h w")
        rows.append(functional.adaptive_avg_pool2d(patches, GRIPPER_GRID).flatten(1))
        advance(len(batch))
    return torch.cat(rows).double()
