"""`invar eval gap`: run every probe that applies, and put them on one page with a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from PIL import Image

from invar._utils.files import Format
from invar._utils.progress import console
from invar._utils.results import ResultFiles
from invar.data.real.recording import Recording
from invar.data.real.sampling import resize_frame
from invar.data.real.twin import Twin
from invar.errors import InvarError
from invar.eval.models import ModelPair
from invar.eval.ood import FRAMES, OodResult, ood
from invar.eval.patch_matching import PatchMatchingResult, patch_matching
from invar.eval.retention import RetentionResult, retention
from invar.eval.retention.probe import Probe
from invar.eval.schema import ProbeResult
from invar.eval.simulated import CorpusClip
from invar.eval.transfer.config import TransferConfig
from invar.eval.transfer.evaluate import TransferResult, evaluate_transfer
from invar.metrics.matching import FRAME_SIZE
from invar.report.gap_page import write_gap_page
from invar.report.verdict import GapVerdict, gap_verdict
from invar.workflows.viewer import Viewer

if TYPE_CHECKING:  # Only replay needs MuJoCo in this process.
    from invar.eval.sysid.dynamics.replay import ReplayResult

PAGE = "report.html"
MATCHING_PAIRS = 100
TWIN_FRAMES = TransferConfig.frames


class GapProbes(TypedDict, total=False):
    """The result of each probe that ran."""

    transfer: TransferResult
    ood: OodResult
    patch_matching: PatchMatchingResult
    retention: RetentionResult
    replay: "ReplayResult"


class GapResult(GapProbes, ProbeResult):
    """The JSON of `invar eval gap`. `sources` names the models and the data."""

    verdict: GapVerdict
    sources: dict[str, str]


FORMAT = Format[GapResult]("gap", 1)


@dataclass(frozen=True)
class AppearanceInputs:
    """The inputs of the OOD, patch-matching and retention probes."""

    models: ModelPair
    real: Recording
    sim: Recording | None
    cameras: dict[str, str]  # real to simulated
    probes: Sequence[Probe] = ()
    other_rig: Recording | None = None
    frames: int = FRAMES
    size: int = FRAME_SIZE

    @property
    def inputs(self) -> dict[str, Any]:
        recordings = {"real": self.real, "sim": self.sim, "other_rig": self.other_rig}
        return (
            self.models.inputs
            | {name: recording and recording.fingerprint for name, recording in recordings.items()}
            | {probe.name: probe.inputs for probe in self.probes}
            | {"cameras": self.cameras, "frames": self.frames}
        )


@dataclass(frozen=True)
class TransferInputs:
    """The inputs of the transfer probe."""

    models: ModelPair
    twins: Sequence[Twin]
    tools: tuple[str, ...] = ()
    frames: int = TWIN_FRAMES

    @property
    def inputs(self) -> dict[str, Any]:
        twins = [twin.fingerprint for twin in self.twins]
        inputs = {**self.models.inputs, "twins": twins, "tools": list(self.tools)}
        return inputs | ({"twin_frames": self.frames} if self.frames != TWIN_FRAMES else {})


def gap(
    appearance: AppearanceInputs | None,
    replay: "ReplayResult | None",
    folder: Path,
    json_file: Path | None,
    twins: TransferInputs | None = None,
) -> GapResult:
    """Run the probes whose inputs are given, and write the result and its page.

    The caller runs the replay probe, which takes seconds and needs MuJoCo where the rest do not.
    """
    inputs = (appearance.inputs if appearance else {}) | {"replay": replay and replay["inputs"]}
    inputs |= twins.inputs if twins else {}
    outputs = ResultFiles(json_file, folder)
    outputs.check(inputs)
    probes: GapProbes = {}
    sources = {}
    sheets = {}
    transfer = None
    if given := appearance or twins:
        sources = {"encoder": given.models.encoder.name, "backbone": given.models.backbone.name}
    if twins:
        console.print("Transfer to real frames", style="bold")
        config = TransferConfig(tools=twins.tools, frames=twins.frames)
        transfer = evaluate_transfer(twins.models, twins.twins, config)
        probes["transfer"] = transfer.result
    if appearance:
        probes.update(_measure_appearance(appearance))
        sheets = {camera: _sheets(appearance, camera) for camera in appearance.cameras}
        sources["real"] = str(appearance.real.path)
        if appearance.sim:
            sources["sim"] = str(appearance.sim.path)
    if replay:
        probes["replay"] = replay
        sources["model"] = replay["model"]

    ran = [probe for probe in probes.values() if isinstance(probe, dict)]
    result: GapResult = {
        "verdict": gap_verdict(probes.get("ood"), replay, probes.get("transfer")),
        **probes,
        "sources": sources,
        "warnings": list(dict.fromkeys(line for p in ran for line in p.get("warnings", ()))),
        "problems": list(dict.fromkeys(line for p in ran for line in p.get("problems", ()))),
        "inputs": inputs,
    }
    result = outputs.write(FORMAT.stamp(result))
    write_gap_page(folder / PAGE, result, sheets, transfer)
    return result


def _measure_appearance(inputs: AppearanceInputs) -> GapProbes:
    models = inputs.models
    probes: GapProbes = {}
    if sim := inputs.sim:
        console.print("Simulated frames against real ones", style="bold")
        probes["ood"] = ood(
            models, inputs.real, sim, inputs.cameras, inputs.other_rig, inputs.frames, inputs.size
        )
        clip = sim.clips[0]
        if isinstance(clip, CorpusClip):
            console.print("Patch matching", style="bold")
            try:
                probes["patch_matching"] = patch_matching(
                    *models, clip.corpus, limit=min(MATCHING_PAIRS, inputs.frames)
                )
            except InvarError as error:  # The rest of the page stands without it.
                probes["ood"]["warnings"].append(f"Patch matching is left out. {error}")
    console.print("Retention", style="bold")
    probes["retention"] = retention(models, inputs.probes)
    return probes


def _sheets(inputs: AppearanceInputs, camera: str) -> dict[str, Image.Image]:
    """Draw the features of a frame that the OOD probe holds out, so that it is in no plate."""
    clips = inputs.real.clips_of(camera)
    clip = clips[min(1, len(clips) - 1)]
    sim_clips = inputs.sim.clips_of(inputs.cameras[camera]) if inputs.sim else []
    viewer = Viewer(inputs.models, clip, sim_clips, inputs.size * 3 // 2, inputs.frames)
    frame = next(clip.read([clip.count * 3 // 4]))
    return viewer.draw(resize_frame(frame, viewer.shape)).sheets
