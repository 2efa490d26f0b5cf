"""`invar eval gap`: run every probe that applies, and put them on one page with a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from invar._utils.files import Format
from invar._utils.progress import console
from invar._utils.results import Result, ResultFiles
from invar.data.real.recording import Recording
from invar.data.real.sampling import fit
from invar.data.real.twin import Twin
from invar.errors import InvarError
from invar.eval.models import ModelPair
from invar.eval.ood import FRAMES, ood
from invar.eval.patch_matching import patch_matching
from invar.eval.retention import retention
from invar.eval.retention.probe import Probe
from invar.eval.simulated import CorpusClip
from invar.eval.transfer.config import TransferConfig
from invar.eval.transfer.evaluate import evaluate_transfer
from invar.metrics.matching import FRAME_SIZE
from invar.report.gap_page import write_gap_page
from invar.report.verdict import verdict
from invar.workflows.viewer import Viewer

FORMAT = Format("gap", 1)
PAGE = "report.html"
MATCHING_PAIRS = 100


@dataclass(frozen=True)
class AppearanceInputs:
    """All that the probes of appearance need."""

    subjects: ModelPair
    real: Recording
    sim: Recording | None
    cameras: dict[str, str]  # real to simulated
    reads: Sequence[Probe] = field(default_factory=list)
    other_rig: Recording | None = None
    count: int = FRAMES
    size: int = FRAME_SIZE

    @property
    def inputs(self) -> dict[str, Any]:
        sides = {"real": self.real, "sim": self.sim, "other_rig": self.other_rig}
        return (
            self.subjects.inputs
            | {name: side and side.fingerprint for name, side in sides.items()}
            | {read.name: read.inputs for read in self.reads}
            | {"cameras": self.cameras, "frames": self.count}
        )


@dataclass(frozen=True)
class TransferInputs:
    """All that the transfer probe needs."""

    subjects: ModelPair
    twins: Sequence[Twin]
    tools: tuple[str, ...] = ()

    @property
    def inputs(self) -> dict[str, Any]:
        return self.subjects.inputs | {
            "twins": [twin.fingerprint for twin in self.twins],
            "tools": list(self.tools),
        }


def gap(
    frames: AppearanceInputs | None,
    replay: Result | None,
    folder: Path,
    json_file: Path | None,
    twins: TransferInputs | None = None,
) -> Result:
    """`replay` is that probe's result. It takes seconds, and needs MuJoCo where the rest do not."""
    inputs = (frames.inputs if frames else {}) | {"replay": replay and replay["inputs"]}
    inputs |= twins.inputs if twins else {}
    outputs = ResultFiles(json_file, folder)
    outputs.check(inputs)
    found: dict[str, Result] = {}
    sources, sheets = {}, {}
    transfer = None
    if twins:
        console.print("Transfer to real frames", style="bold")
        transfer = evaluate_transfer(twins.subjects, twins.twins, TransferConfig(tools=twins.tools))
        found["transfer"] = transfer.result
        sources = {name: subject.name for name, subject in twins.subjects._asdict().items()}
    if frames:
        found |= _measure(frames)
        sheets = {camera: _sheets(frames, camera) for camera in frames.cameras}
        sources = {name: subject.name for name, subject in frames.subjects._asdict().items()}
        sides = {"real": frames.real, "sim": frames.sim}
        sources |= {name: str(side.path) for name, side in sides.items() if side}
    if replay:
        found["replay"], sources["model"] = replay, replay["model"]

    def gathered(kind: str) -> list[str]:
        return list(dict.fromkeys(line for one in found.values() for line in one.get(kind, ())))

    result = {
        "verdict": verdict(found.get("ood"), replay, found.get("transfer")),
        **found,
        "sources": sources,
        "warnings": gathered("warnings"),
        "problems": gathered("problems"),
        "inputs": inputs,
    }
    result = outputs.write(FORMAT.stamp(result))
    write_gap_page(folder / PAGE, result, sheets, transfer)
    return result


def _measure(frames: AppearanceInputs) -> dict[str, Result]:
    subjects, real, sim, found = frames.subjects, frames.real, frames.sim, {}
    if sim:
        console.print("Simulated frames against real ones", style="bold")
        asked = [f"{camera}={twin}" for camera, twin in frames.cameras.items()]
        found["ood"] = ood(subjects, real, sim, asked, frames.other_rig, frames.count, frames.size)
    if sim and isinstance(clip := sim.clips[0], CorpusClip):
        console.print("Patch matching", style="bold")
        try:
            found["patch_matching"] = patch_matching(*subjects, clip.corpus, limit=MATCHING_PAIRS)
        except InvarError as error:  # the rest of the page stands without it
            found["ood"]["warnings"].append(f"Patch matching is left out. {error}")
    console.print("Retention", style="bold")
    return found | {"retention": retention(subjects, frames.reads)}


def _sheets(frames: AppearanceInputs, camera: str) -> dict[str, Image.Image]:
    """Of a frame that the OOD probe holds out, so that it is in no plate."""
    clips = frames.real.of(camera)
    clip = clips[min(1, len(clips) - 1)]
    rendered = frames.sim.of(frames.cameras[camera]) if frames.sim else []
    viewer = Viewer(frames.subjects, clip, rendered, frames.size * 3 // 2)
    return viewer.draw(fit(next(clip.read([clip.count * 3 // 4])), viewer.shape)).sheets
