"""`invar eval figures`: attention, PCA and matches for a picture, or for each frame of a clip."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from invar._utils.files import Format
from invar._utils.images import write_image
from invar._utils.progress import console, track
from invar._utils.results import ResultFiles
from invar.data.real.cameras import choose_camera, pair_cameras
from invar.data.real.clips import Clip
from invar.data.real.recording import Recording
from invar.data.real.sampling import bootstrap_spans, decode_spans, span_labels, subsample_spans
from invar.data.real.video import video_writer
from invar.errors import InvarError, suggest
from invar.eval.models import ModelPair
from invar.eval.schema import Estimates, ProbeResult, to_estimates
from invar.metrics import intervals
from invar.workflows.viewer import SIZE, Viewer


class AttentionMetrics(Estimates):
    """The effective share of a frame that the CLS token attends to."""

    attention_spread: float


class AttentionScores(AttentionMetrics):
    """One model's metric, with its name."""

    encoder: str


class FiguresResult(AttentionScores, ProbeResult):
    """The JSON of `invar eval figures`. `files` names the pictures and videos beside it."""

    backbone: AttentionScores
    samples: dict[str, str | int]
    files: list[str]


class UnfinishedFigures(TypedDict):
    """What result.json holds while the figures are being drawn."""

    inputs: dict[str, Any]


FORMAT = Format[FiguresResult]("figures", 1)
UNFINISHED_FORMAT = Format[UnfinishedFigures](FORMAT.name, FORMAT.version)


def draw_figures(
    models: ModelPair,
    real: Recording,
    sim: Recording | None,
    folder: Path,
    json_file: Path | None = None,
    camera: str | None = None,
    episode: str | None = None,
    frames: int | None = None,
    size: int = SIZE,
) -> FiguresResult:
    """Write each sheet as a PNG of the middle frame and, if there are several frames, an MP4."""
    sim_clips: list[Clip] = []
    if sim:
        pairs = pair_cameras(real, sim, [camera] if camera else [])
        camera = choose_camera(real, None) if len(pairs) > 1 else next(iter(pairs))
        sim_clips = sim.clips_of(pairs[camera])
    clip = _choose_episode(real, real.clips_of(choose_camera(real, camera)), episode)
    spans = subsample_spans(bootstrap_spans([clip]), frames or clip.count)
    count = len(span_labels(spans))
    outputs = ResultFiles(json_file, folder)
    inputs = models.inputs | {
        "real": clip.digest(),
        "sim": sim and f"{sim.fingerprint} {sim_clips[0].camera}",
        "frames": count,
        "size": size,
    }
    outputs.check(inputs)
    viewer = Viewer(models, clip, sim_clips, size)
    outputs.mark_unfinished(UNFINISHED_FORMAT.stamp({"inputs": inputs}))
    spreads = []
    with ExitStack() as stack, track("Drawing", count) as advance:
        videos = {}
        for number, frame in enumerate(decode_spans(spans, viewer.shape)):
            sheets, spread = viewer.draw(frame)
            for name, sheet in sheets.items():
                if number == count // 2:
                    write_image(folder / f"{name}.png", sheet)
                if count > 1 and name not in videos:
                    writer = video_writer(folder / f"{name}.mp4", clip.fps * count / clip.count)
                    videos[name] = stack.enter_context(writer)
                if count > 1:
                    videos[name](np.asarray(sheet))
            spreads.append(spread)
            advance()
    before, after = (
        to_estimates(
            AttentionMetrics,
            {"attention_spread": intervals.bootstrap_mean(column, span_labels(spans))},
        )
        for column in np.transpose(spreads)
    )
    result: FiguresResult = {
        "encoder": models.encoder.name,
        **after,
        "backbone": {"encoder": models.backbone.name, **before},
        "samples": {"episode": clip.episode, "camera": clip.camera, "frames": count},
        "files": [f"{name}.png" for name in sheets] + [f"{name}.mp4" for name in videos],
        "warnings": [],
        "problems": real.problems + (sim.problems if sim else []),
        "inputs": inputs,
    }
    return outputs.write(FORMAT.stamp(result))


def _choose_episode(real: Recording, clips: list[Clip], name: str | None) -> Clip:
    by_name = {clip.episode: clip for clip in clips}
    if name is None and len(clips) > 1:
        console.print(f"Drawing '{clips[0].episode}', of {len(clips)}. --episode picks another.")
    if name is not None and name not in by_name:
        raise InvarError(f"{real.path} has no episode '{name}'. {suggest(name, by_name)}")
    return clips[0] if name is None else by_name[name]
