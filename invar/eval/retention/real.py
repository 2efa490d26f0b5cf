"""Two probes on a user's own recording, neither of which needs any annotation."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import compress
from typing import ClassVar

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
from invar.data.real.sampling import Span, decode_spans, span_labels, subsample_spans
from invar.eval import augmentations
from invar.eval.correspondence import count_correspondences
from invar.eval.models import EvalModel, batches
from invar.eval.retention.probe import Probe, ProbeSources, RetentionConfig, evenly
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap
from invar.metrics.regression import cross_validate_penalty, fit_ridge

CORRESPONDENCE_FRAMES = 100
GRIPPER_FRAMES = 400
GRIPPER_GRID = (4, 6)  # Patches are average-pooled to this many rows and columns.
MAX_FOLDS = 15


def recording_probes(
    recording: Recording, camera: str, config: RetentionConfig, field: str | None = None
) -> list[Probe]:
    """The correspondence probe, and the gripper probe if enough episodes log its position."""
    correspondence = CorrespondenceProbe(recording, camera, config)
    positions = gripper_positions(recording, recording.clips_of(camera), field)
    if len(positions) >= sampling.MIN_EPISODES:
        return [GripperProbe(recording, camera, config, positions), correspondence]
    correspondence.warnings = [
        *correspondence.warnings,
        f"The gripper probe is skipped. It needs the gripper's position in {sampling.MIN_EPISODES} "
        f"episodes, and {recording.path} has it in {len(positions)}. --positions names the field "
        "that holds it.",
    ]
    return [correspondence]


class RecordingProbe(Probe):
    """A probe on one camera of --real."""

    LABELS: ClassVar = {
        "gripper_error": (
            "Gripper error",
            "CM",
            "A linear probe's position error on held-out episodes.",
        ),
        "gripper_error_relit": (
            "Gripper error, relit",
            "CM",
            "The same probe's error in dim light.",
        ),
        "gripper_error_blind": (
            "Gripper error, blind",
            "CM",
            "The error of guessing the mean position.",
        ),
        "correspondence": (
            "Correspondence",
            "PERCENT",
            "The share of patches matched in a warped copy.",
        ),
    }

    @classmethod
    def open(cls, sources: ProbeSources, config: RetentionConfig) -> list[Probe]:
        if not sources.real:
            return []
        config = replace(config, limit=min(config.limit, sources.frames))
        return recording_probes(sources.real, sources.camera, config, sources.options.positions)

    def __init__(self, recording: Recording, camera: str, config: RetentionConfig) -> None:
        self.size = config.size
        self.native_shape = sampling.native_frame_size(recording.clips_of(camera)[0])
        self.inputs = asdict(config) | {"real": recording.fingerprint, "camera": camera}
        self.problems = recording.problems
        self.files = recording.picture_files

    def frames(self, model: EvalModel, spans: list[Span]) -> Iterator[np.ndarray]:
        patch_size = model.encoder.patch_size
        return decode_spans(
            spans, sampling.working_frame_size(self.native_shape, self.size, patch_size)
        )


class CorrespondenceProbe(RecordingProbe):
    """The share of patches that are matched between two augmented copies of a frame."""

    name = "correspondence"

    def __init__(self, recording: Recording, camera: str, config: RetentionConfig) -> None:
        super().__init__(recording, camera, config)
        clips = recording.clips_of(camera)
        spans = sampling.bootstrap_spans(clips)
        spans = list(compress(spans, config.in_split([s.name for s in spans], recording.path)))
        self.spans = subsample_spans(spans, min(config.limit, CORRESPONDENCE_FRAMES))
        self.progress_total = len(span_labels(self.spans))
        self.samples = {
            "frames": self.progress_total,
            "episodes": len({span.clip for span in self.spans}),
        }
        caveat = sampling.few_episodes_warning(clips, str(recording.path), sampling.MIN_EPISODES)
        self.warnings = [caveat] if caveat else []

    def measure(self, model: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        hits, trials = count_correspondences(model, self.frames(model, self.spans), advance).T
        return {"correspondence": intervals.bootstrap_ratio(hits, trials, span_labels(self.spans))}


class GripperProbe(RecordingProbe):
    """Ridge regression to the gripper's position, cross-validated over episodes.

    It is fitted on the frames as recorded, and scored both on those and on relit copies.
    """

    name = "gripper"

    def __init__(
        self,
        recording: Recording,
        camera: str,
        config: RetentionConfig,
        positions: dict[Clip, np.ndarray],
    ) -> None:
        super().__init__(recording, camera, config)
        spans = [Span(clip, range(len(rows)), clip.episode) for clip, rows in positions.items()]
        limit = max(min(config.limit, GRIPPER_FRAMES), sampling.MIN_EPISODES)
        spans = evenly(spans, limit)
        per_episode = limit // len(spans)
        self.spans = [part for span in spans for part in subsample_spans([span], per_episode)]
        self.targets = torch.from_numpy(
            np.concatenate([positions[span.clip][list(span.numbers)] for span in self.spans])
        )
        self.episodes = np.array(span_labels(self.spans))
        self.scored = config.in_split(self.episodes.tolist(), recording.path)
        self.inputs["positions"] = round(self.targets.sum().item(), 6)
        scored = self.episodes[self.scored]
        self.progress_total = len(self.episodes) + len(scored)
        self.samples = {"frames": len(scored), "episodes": len(set(scored))}

    def measure(self, model: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        episodes = self.episodes[self.scored].tolist()
        frames = self.frames(model, [span for span in self.spans if span.name in episodes])
        relit_frames = (augmentations.relight(f, augmentations.frame_rng(f)) for f in frames)
        recorded = _pooled_patches(model, self.frames(model, self.spans), advance)
        relit = torch.zeros_like(recorded)
        relit[self.scored] = _pooled_patches(model, relit_frames, advance)
        # Ridge weights lie in the span of the training rows, which has far fewer dimensions.
        basis = torch.linalg.qr(recorded.T).Q
        recorded = recorded @ basis
        relit = relit @ basis
        groups = torch.from_numpy(np.unique(self.episodes, return_inverse=True)[1])
        names = "gripper_error", "gripper_error_relit", "gripper_error_blind"
        predictions = self.targets.new_zeros(len(names), *self.targets.shape)
        for fold in (groups % MAX_FOLDS).unique():
            held_out = groups % MAX_FOLDS == fold
            features = recorded[~held_out]
            targets = self.targets[~held_out]
            train_groups = groups[~held_out].unique(return_inverse=True)[1]
            predict = fit_ridge(
                features, targets, cross_validate_penalty(features, targets, train_groups)
            )
            predictions[0, held_out] = predict(recorded[held_out])
            predictions[1, held_out] = predict(relit[held_out])
            predictions[2, held_out] = targets.mean(dim=0)
        errors = (predictions - self.targets).norm(dim=2).numpy()[:, self.scored]
        return {
            name: intervals.bootstrap_mean(errors[row], episodes) for row, name in enumerate(names)
        }


def _pooled_patches(model: EvalModel, frames: Iterator[np.ndarray], advance: Advance) -> Tensor:
    rows = []
    for batch in batches(frames):
        patches = rearrange(model.features(batch).patches, "b h w d -> b d h w")
        rows.append(functional.adaptive_avg_pool2d(patches, GRIPPER_GRID).flatten(1))
        advance(len(batch))
    return torch.cat(rows).double()
