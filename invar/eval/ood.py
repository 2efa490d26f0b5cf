"""The OOD probe: how well k-NN distance to real frames separates simulated frames from real ones.

Real episodes are split into a reference set and a held-out set. An AUROC of 0.5 means that
simulated frames lie no farther from the reference set than held-out real frames do.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor

from invar._utils.files import Format
from invar._utils.progress import track
from invar._utils.results import NOWHERE, ResultFiles
from invar.data.real import sampling
from invar.data.real.cameras import pair_cameras
from invar.data.real.recording import Recording
from invar.data.real.sampling import FrameSize, Span, decode_spans, span_labels, subsample_spans
from invar.errors import InvarError
from invar.eval import simulated
from invar.eval.correspondence import count_correspondences
from invar.eval.models import EvalModel, ModelPair, batches
from invar.eval.schema import Estimates, ProbeResult, to_estimates
from invar.metrics import intervals
from invar.metrics.controls import failed_ood_control
from invar.metrics.intervals import Bootstrap
from invar.metrics.matching import FRAME_SIZE
from invar.metrics.ood import DistanceScores, auroc, centroid_distance, knn_distance, mean_token

FRAMES = 150
CORRESPONDENCE_FRAMES = 30
# Groups of frames with different seeds are bootstrapped independently.
HELD_OUT_SEED, SIM_SEED, OTHER_SEED = range(3)


class OodAurocs(Estimates):
    """The two headline metrics, which are also averaged over cameras."""

    knn_auroc: float
    centroid_auroc: float


class OodMetrics(OodAurocs):
    """Every metric of one camera. `report.metric_labels.OOD` says what each means."""

    gap_ratio: float | None
    sim_homogeneity: float | None
    real_homogeneity: float | None
    control_auroc: float | None
    drawn_auroc: float
    sensitivity: float | None
    correspondence: float | None
    other_rig_auroc: NotRequired[float]


class OodCameraScores(OodMetrics):
    """One camera's metrics, with the k-NN distance of each "held_out" and "sim" frame."""

    scores: dict[str, list[float]]
    control_failure: str | None
    """Why no verdict may be drawn from this camera, if a control failed."""


class OodScores(OodAurocs):
    """One model's AUROCs as means over the cameras, and each camera's own metrics."""

    encoder: str
    cameras: dict[str, OodCameraScores]


class OodSamples(TypedDict):
    """The "frames" and "episodes" in each of a camera's groups, and how they were made."""

    reference: dict[str, int]
    held_out: dict[str, int]
    sim: dict[str, int]
    other_rig: NotRequired[dict[str, int]]
    shape: list[int]
    draws: Literal["rendered", "recoloured"]
    calibrated: bool


class OodResult(OodScores, ProbeResult):
    """The JSON of `invar eval ood`. The encoder's scores are at the top level."""

    backbone: OodScores
    change: OodAurocs
    samples: dict[str, OodSamples]


FORMAT = Format[OodResult]("ood", 1)


@dataclass(frozen=True)
class CameraFrames:
    """The groups of frames that are compared for one camera."""

    shape: FrameSize
    reference: list[Span]
    held_out: list[Span]
    sim: list[Span]
    other_rig: list[Span]
    warnings: list[str]


class _Measurement(NamedTuple):
    metrics: dict[str, Bootstrap]
    distances: dict[str, list[float]]


def ood(
    models: ModelPair,
    real: Recording,
    sim: Recording,
    cameras: Sequence[str] | Mapping[str, str] = (),
    other_rig: Recording | None = None,
    frames: int = FRAMES,
    size: int = FRAME_SIZE,
    outputs: ResultFiles = NOWHERE,
) -> OodResult:
    """Score both models on each pair of a real and a simulated camera."""
    pairs = pair_cameras(real, sim, cameras)
    inputs = models.inputs | {
        "real": real.fingerprint,
        "sim": sim.fingerprint,
        "other_rig": other_rig and other_rig.fingerprint,
        "cameras": pairs,
        "frames": frames,
        "size": size,
    }
    outputs.check(inputs)
    for recording in filter(None, (real, other_rig)):
        models.check_not_trained_on(recording.picture_files, str(recording.path))
    patch_size = models.encoder.encoder.patch_size
    selected = {}
    for camera, sim_camera in pairs.items():
        shape = sampling.working_frame_size(
            sampling.native_frame_size(real.clips_of(camera)[0]), size, patch_size
        )
        selected[camera] = _select_frames(real, camera, sim, sim_camera, other_rig, frames, shape)
    after, before = models.measure_both(
        lambda model, label: {name: _measure(model, selected[name], label) for name in selected}
    )
    scores = _scores(models.encoder, after)
    warnings = [line for groups in selected.values() for line in groups.warnings]
    warnings += _camera_warnings(scores["cameras"], real.cameras)
    baseline = _mean_aurocs(before)
    change = {name: mean - baseline[name] for name, mean in _mean_aurocs(after).items()}
    result: OodResult = {
        **scores,
        "backbone": _scores(models.backbone, before),
        "change": to_estimates(OodAurocs, change),
        "samples": {name: _samples(groups) for name, groups in selected.items()},
        "warnings": list(dict.fromkeys(warnings)),
        "problems": real.problems + sim.problems + (other_rig.problems if other_rig else []),
        "inputs": inputs,
    }
    return outputs.write(FORMAT.stamp(result))


def _camera_warnings(scored: dict[str, OodCameraScores], cameras: list[str]) -> Iterator[str]:
    if left_out := [name for name in cameras if name not in scored]:
        yield f"Not scored: camera {', '.join(left_out)}. Add one with --camera REAL=SIM."
    for name, scores in scored.items():
        if failure := scores["control_failure"]:
            yield f"Camera {name}: {failure}" if name else failure


def _select_frames(
    real: Recording,
    camera: str,
    sim: Recording,
    sim_camera: str,
    other_rig: Recording | None,
    limit: int,
    shape: FrameSize,
) -> CameraFrames:
    reference, held_out = sampling.split_reference(real.clips_of(camera))
    sim_clips = sim.clips_of(sim_camera)
    _check_plate(simulated.plate_sources(sim_clips[0]), held_out, sim)
    warnings = [
        sampling.few_episodes_warning(real.clips_of(camera), str(real.path)),
        sampling.few_episodes_warning(sim_clips, str(sim.path), sampling.MIN_EPISODES),
    ]
    if not sampling.same_proportions(shape, sampling.native_frame_size(sim_clips[0])):
        warnings.append(
            f"The frames of {sim.path} have other proportions than the real ones, so their middles "
            "are used. Render with the real camera's height and width."
        )
    return CameraFrames(
        shape=shape,
        reference=subsample_spans(reference, limit),
        held_out=subsample_spans(held_out, limit),
        sim=subsample_spans(sampling.bootstrap_spans(sim_clips), limit),
        other_rig=subsample_spans(sampling.bootstrap_spans(other_rig.clips), limit)
        if other_rig
        else [],
        warnings=list(filter(None, warnings)),
    )


def _check_plate(sources: dict[str, list[int]], held_out: list[Span], sim: Recording) -> None:
    """Refuse renders whose background plate leaks held-out real frames."""
    for span in held_out if sources else []:
        used = sources.get(span.clip.digest()) or sources.get(span.clip.earlier_digest())
        first, last = used or (-1, -1)
        if first <= span.numbers[-1] and span.numbers[0] <= last:
            raise InvarError(
                f"The background plate of {sim.path} was made from {span.name}, which is held out "
                "here, so it would leak test frames into the renders. Give `invar calibrate "
                "camera` the same --real as this."
            )


def _measure(model: EvalModel, groups: CameraFrames, label: str) -> _Measurement:
    shape = groups.shape
    matched = subsample_spans(groups.held_out, CORRESPONDENCE_FRAMES)
    # Simulated frames are encoded twice: clean and randomized.
    encoded = groups.reference + groups.held_out + 2 * groups.sim + groups.other_rig + matched
    with track(label, len(span_labels(encoded))) as advance:

        def encode(frames: Iterator[np.ndarray]) -> Tensor:
            tokens = []
            for batch in batches(frames):
                tokens.append(mean_token(*model.features(batch)))
                advance(len(batch))
            return torch.cat(tokens)

        reference = encode(decode_spans(groups.reference, shape))
        held_out = encode(decode_spans(groups.held_out, shape))
        clean = encode(decode_spans(groups.sim, shape))
        other_rig = encode(decode_spans(groups.other_rig, shape)) if groups.other_rig else None
        randomized = encode(simulated.randomized_views(groups.sim, shape))
        hits, trials = count_correspondences(model, decode_spans(matched, shape), advance).T

    def score(
        tokens: Tensor, spans: list[Span], seed: int, distance: Callable[..., Tensor] = knn_distance
    ) -> DistanceScores:
        return DistanceScores(
            distance(tokens, reference).double().numpy(), span_labels(spans), seed
        )

    real = score(held_out, groups.held_out, HELD_OUT_SEED)
    sim = score(clean, groups.sim, SIM_SEED)
    metrics = {
        "knn_auroc": auroc(sim, real),
        "centroid_auroc": auroc(
            score(clean, groups.sim, SIM_SEED, centroid_distance),
            score(held_out, groups.held_out, HELD_OUT_SEED, centroid_distance),
        ),
        "gap_ratio": intervals.divide(sim.mean(), real.mean()),
        "sim_homogeneity": sim.coefficient_of_variation(),
        "real_homogeneity": real.coefficient_of_variation(),
        "control_auroc": _control_auroc(real),
        "drawn_auroc": auroc(score(randomized, groups.sim, SIM_SEED), real),
        "sensitivity": _sensitivity(clean, randomized, span_labels(groups.sim)),
        "correspondence": intervals.bootstrap_ratio(hits, trials, span_labels(matched)),
    }
    if other_rig is not None:
        metrics["other_rig_auroc"] = auroc(score(other_rig, groups.other_rig, OTHER_SEED), real)
    distances = {"held_out": real.values.round(6).tolist(), "sim": sim.values.round(6).tolist()}
    return _Measurement(metrics, distances)


def _control_auroc(real: DistanceScores) -> Bootstrap:
    """The AUROC when every second held-out episode takes the place of the simulator."""
    episodes = np.array(real.episodes)
    is_positive = np.isin(episodes, list(dict.fromkeys(real.episodes))[1::2])
    if not is_positive.any():
        return np.array([np.nan])
    positives = DistanceScores(real.values[is_positive], episodes[is_positive].tolist(), OTHER_SEED)
    negatives = DistanceScores(
        real.values[~is_positive], episodes[~is_positive].tolist(), HELD_OUT_SEED
    )
    return auroc(positives, negatives)


def _sensitivity(clean: Tensor, randomized: Tensor, episodes: list[str]) -> Bootstrap:
    """A frame's squared distance to its randomized view, over its mean one to other states."""
    to_view = (clean - randomized).square().sum(dim=1)
    to_others = torch.cdist(clean.double(), clean.double()).square().sum(dim=1) / (len(clean) - 1)
    return intervals.bootstrap_ratio(to_view.numpy(), to_others.numpy(), episodes, SIM_SEED)


def _mean_aurocs(cameras: dict[str, _Measurement]) -> dict[str, Bootstrap]:
    return {
        name: np.mean(np.broadcast_arrays(*(m.metrics[name] for m in cameras.values())), axis=0)
        for name in ("knn_auroc", "centroid_auroc")
    }


def _scores(model: EvalModel, cameras: dict[str, _Measurement]) -> OodScores:
    return {
        "encoder": model.name,
        **to_estimates(OodAurocs, _mean_aurocs(cameras)),
        "cameras": {camera: _camera_scores(measured) for camera, measured in cameras.items()},
    }


def _camera_scores(measured: _Measurement) -> OodCameraScores:
    metrics = to_estimates(OodMetrics, measured.metrics)
    return {**metrics, "scores": measured.distances, "control_failure": failed_ood_control(metrics)}


def _samples(groups: CameraFrames) -> OodSamples:
    def count(spans: list[Span]) -> dict[str, int]:
        return {"frames": len(span_labels(spans)), "episodes": len({span.clip for span in spans})}

    sim_clip = groups.sim[0].clip
    samples: OodSamples = {
        "reference": count(groups.reference),
        "held_out": count(groups.held_out),
        "sim": count(groups.sim),
        "shape": list(groups.shape),
        "draws": "rendered" if isinstance(sim_clip, simulated.CorpusClip) else "recoloured",
        "calibrated": simulated.is_calibrated(sim_clip),
    }
    if groups.other_rig:
        samples["other_rig"] = count(groups.other_rig)
    return samples
