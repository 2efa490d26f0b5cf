"""The OOD probe: can the encoder tell simulated frames from real ones that it was not shown?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invar._utils.files import Format
from invar._utils.progress import track
from invar._utils.results import NOWHERE, Result, ResultFiles
from invar.data.real import sampling
from invar.data.real.cameras import pair_cameras
from invar.data.real.recording import Recording
from invar.data.real.sampling import FrameSize, Span, frames_of, labels, thin
from invar.errors import InvarError
from invar.eval import simulated
from invar.eval.correspondence import count_correspondences
from invar.eval.models import EvalModel, ModelPair, batches
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap, summarise
from invar.metrics.matching import FRAME_SIZE
from invar.metrics.ood import Scores, auroc, centroid_distance, knn_distance, mean_token

FORMAT = Format("ood", 1)
FRAMES = 150
RETAINED_FRAMES = 30
HEADLINES = ("knn_auroc", "centroid_auroc")
HELD_OUT, SIM, OTHER = range(3)  # seeds


@dataclass(frozen=True)
class CameraFrames:
    """The frames that are compared for one camera."""

    shape: FrameSize
    reference: list[Span]
    held_out: list[Span]
    sim: list[Span]
    other_rig: list[Span]
    warnings: list[str]

    def groups(self) -> dict[str, list[Span]]:
        return {name: getattr(self, name) for name in ("reference", "held_out", "sim", "other_rig")}


@dataclass(frozen=True)
class Measured:
    figures: dict[str, Bootstrap]
    scores: dict[str, list[float]]


def ood(
    subjects: ModelPair,
    real: Recording,
    sim: Recording,
    cameras: Sequence[str] = (),
    other_rig: Recording | None = None,
    frames: int = FRAMES,
    size: int = FRAME_SIZE,
    outputs: ResultFiles = NOWHERE,
) -> Result:
    """The encoder's figures are at the top level, as means over the cameras."""
    pairs = pair_cameras(real, sim, cameras)
    inputs = subjects.inputs | {
        "real": real.fingerprint,
        "sim": sim.fingerprint,
        "other_rig": other_rig and other_rig.fingerprint,
        "cameras": pairs,
        "frames": frames,
        "size": size,
    }
    outputs.check(inputs)
    patch_size, views = subjects.encoder.encoder.patch_size, {}
    for camera, twin in pairs.items():
        shape = sampling.working_shape(sampling.native_shape(real.of(camera)[0]), size, patch_size)
        views[camera] = _view(real, camera, sim, twin, other_rig, frames, shape)
    after, before = subjects.each(
        lambda subject, label: {name: measure(subject, view, label) for name, view in views.items()}
    )
    change = {name: _overall(after, name) - _overall(before, name) for name in HEADLINES}
    figures = _figures(subjects.encoder, after)
    warnings = [line for view in views.values() for line in view.warnings]
    warnings += _doubts(figures["cameras"], real.cameras)
    result = {
        **figures,
        "backbone": _figures(subjects.backbone, before),
        "change": summarise(change),
        "samples": {name: _describe(view) for name, view in views.items()},
        "warnings": list(dict.fromkeys(warnings)),
        "problems": real.problems + sim.problems + (other_rig.problems if other_rig else []),
        "inputs": inputs,
    }
    return outputs.write(FORMAT.stamp(result))


def _doubts(scored: dict[str, Any], cameras: list[str]) -> Iterator[str]:
    if left_out := [name for name in cameras if name not in scored]:
        yield f"Not scored: camera {', '.join(left_out)}. Add one with --camera REAL=SIM."
    for name, figures in scored.items():
        low, high = figures["intervals"]["control_auroc"] or (0, 1)
        if not low <= 0.5 <= high:
            yield (
                f"The control fails{name and f' on camera {name}'}: held-out real episodes differ "
                "from each other too, so the AUROC may not be the simulator's doing."
            )


def _view(
    real: Recording,
    camera: str,
    sim: Recording,
    twin: str,
    other_rig: Recording | None,
    frames: int,
    shape: FrameSize,
) -> CameraFrames:
    reference, held_out = sampling.split_reference(real.of(camera))
    rendered = sim.of(twin)
    _check_plate(simulated.plate_sources(rendered[0]), held_out, sim)
    warnings = [
        sampling.caveat(real.of(camera), str(real.path)),
        sampling.caveat(rendered, str(sim.path), sampling.MIN_EPISODES),
    ]
    if not sampling.same_proportions(shape, sampling.native_shape(rendered[0])):
        warnings.append(
            f"The frames of {sim.path} have other proportions than the real ones, so their middles "
            "are used. Render with the real camera's height and width."
        )
    others = sampling.spans_of(other_rig.clips) if other_rig else []
    groups = reference, held_out, sampling.spans_of(rendered), others
    reference, held_out, spans, others = (thin(group, frames) for group in groups)
    return CameraFrames(shape, reference, held_out, spans, others, list(filter(None, warnings)))


def _check_plate(sources: dict[str, list[int]], held_out: list[Span], sim: Recording) -> None:
    for span in held_out if sources else []:
        first, last = sources.get(span.clip.digest(), (-1, -1))
        if first <= span.numbers[-1] and span.numbers[0] <= last:
            raise InvarError(
                f"The plate of {sim.path} was made from {span.name}, which is held out here, so it "
                "would flatter the result. Give `invar calibrate camera` the same --real as this."
            )


def measure(subject: EvalModel, view: CameraFrames, label: str) -> Measured:
    spans, retained = view.groups(), thin(view.held_out, RETAINED_FRAMES)
    total = sum(len(labels(group)) for group in (*spans.values(), view.sim, retained))
    with track(label, total) as advance:

        def encode(frames: Iterator[np.ndarray]) -> Tensor:
            parts = []
            for batch in batches(frames):
                parts.append(mean_token(*subject.features(batch)))
                advance(len(batch))
            return torch.cat(parts)

        tokens = {name: encode(frames_of(s, view.shape)) for name, s in spans.items() if s}
        tokens["drawn"] = encode(simulated.appearance_draws(view.sim, view.shape))
        found = count_correspondences(subject, frames_of(retained, view.shape), advance)

    def scores(name: str, seed: int, distance: Any = knn_distance) -> Scores:
        values = distance(tokens[name], tokens["reference"]).double().numpy()
        return Scores(values, labels(spans.get(name, view.sim)), seed)

    real, sim = scores("held_out", HELD_OUT), scores("sim", SIM)
    figures = {
        "knn_auroc": auroc(sim, real),
        "centroid_auroc": auroc(
            scores("sim", SIM, centroid_distance), scores("held_out", HELD_OUT, centroid_distance)
        ),
        "gap_ratio": intervals.divide(sim.mean(), real.mean()),
        "sim_homogeneity": sim.spread(),
        "real_homogeneity": real.spread(),
        "control_auroc": _control(real),
        "drawn_auroc": auroc(scores("drawn", SIM), real),
        "sensitivity": _sensitivity(tokens["sim"], tokens["drawn"], labels(view.sim)),
        "correspondence": intervals.ratio(found[:, 0], found[:, 1], labels(retained)),
    }
    if view.other_rig:
        figures["other_rig_auroc"] = auroc(scores("other_rig", OTHER), real)
    shown = {"held_out": real.values.round(6).tolist(), "sim": sim.values.round(6).tolist()}
    return Measured(figures, shown)


def _control(real: Scores) -> Bootstrap:
    """Every other held-out episode takes the place of the simulator."""
    names = np.array(real.episodes)
    strange = np.isin(names, list(dict.fromkeys(real.episodes))[1::2])
    if not strange.any():
        return np.array([np.nan])
    one, other = (
        Scores(real.values[side], names[side].tolist(), seed)
        for side, seed in ((strange, OTHER), (~strange, HELD_OUT))
    )
    return auroc(one, other)


def _sensitivity(clean: Tensor, drawn: Tensor, episodes: list[str]) -> Bootstrap:
    """How far a frame moves with its appearance, over how far it lies from other states."""
    moved = (clean - drawn).square().sum(dim=1)
    apart = torch.cdist(clean.double(), clean.double()).square().sum(dim=1) / (len(clean) - 1)
    return intervals.ratio(moved.numpy(), apart.numpy(), episodes, SIM)


def _overall(cameras: dict[str, Measured], name: str) -> Bootstrap:
    return np.mean(np.broadcast_arrays(*(one.figures[name] for one in cameras.values())), axis=0)


def _figures(subject: EvalModel, cameras: dict[str, Measured]) -> dict[str, Any]:
    return {
        "encoder": subject.name,
        **summarise({name: _overall(cameras, name) for name in HEADLINES}),
        "cameras": {
            camera: summarise(one.figures) | {"scores": one.scores}
            for camera, one in cameras.items()
        },
    }


def _describe(view: CameraFrames) -> dict[str, Any]:
    counts = {
        name: {"frames": len(labels(spans)), "episodes": len({span.clip for span in spans})}
        for name, spans in view.groups().items()
        if spans
    }
    draws = "rendered" if simulated.is_rendered(view.sim[0].clip) else "recoloured"
    calibrated = simulated.is_calibrated(view.sim[0].clip)
    return counts | {"shape": list(view.shape), "draws": draws, "calibrated": calibrated}
