"""The commands of `invar eval`. Each opens its data before it loads a network, to fail early."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from invar._utils.options import DIR, Arg, OptionalDir, OptionalFile, path
from invar.cli import tables
from invar.cli.base import Command, Corpora, SplitOptions, options
from invar.cli.inputs import (
    FRAMES,
    ArmOptions,
    CameraPairs,
    ModelOptions,
    MotionOptions,
    OodOptions,
    RetentionOptions,
    Side,
    Twins,
    open_frames,
    open_twins,
)
from invar.errors import InvarError, require_extras
from invar.eval.transfer.config import TransferConfig

if TYPE_CHECKING:
    from collections.abc import Callable

    from invar._utils.files import Record
    from invar._utils.results import ResultFiles
    from invar.eval.models import ModelPair
    from invar.report.charts import Charts


@options
class ProbeCommand(Command):
    """A command that prints a result, and may also write it."""

    out: OptionalDir = None
    """Write result.json and the figures here."""
    json: OptionalFile = None
    """Write the result here."""

    def result_files(self) -> "ResultFiles":
        from invar._utils.results import ResultFiles

        return ResultFiles(self.json, self.out)

    def save_charts(self, draw: "Callable[[Record], Charts]", result: "Record") -> None:
        from invar.report import charts

        if self.out:
            charts.save(draw, result, self.out)
            print(f"Result and figures: {self.out}")


@options
class EvalTransfer(ProbeCommand):
    """Fit probes on a twin's renders, and score them on its real frames.

    --encoder may also be an ONNX graph from `invar export`, which is compared with its encoder.
    """

    models: ModelOptions
    """Encoders."""
    twin: Twins
    """One or more folders from `invar calibrate pose`."""
    config: TransferConfig
    """What is rendered, fitted and scored."""
    out: OptionalDir = None
    """Write result.json and report.html here."""

    def run(self) -> None:
        if (
            self.config.textures or self.config.backgrounds
        ) and not self.config.domain_randomization:
            raise InvarError("--textures and --backgrounds need --domain-randomization.")
        twins = open_twins(self.twin)
        from invar.eval.transfer.evaluate import evaluate_transfer
        from invar.report import summaries
        from invar.report.transfer_page import PAGE, write_transfer_page

        files = self.result_files()
        with files.lock():
            evaluation = evaluate_transfer(self._load_models(), twins, self.config, files)
            if self.out:
                write_transfer_page(self.out / PAGE, evaluation)
        tables.show(summaries.transfer(evaluation.result), evaluation.result["warnings"])
        print(evaluation.result["verdict"])
        if self.out:
            print(f"Report: {self.out / PAGE}")

    def _load_models(self) -> "ModelPair":
        if not self.models.encoder.endswith(".onnx"):
            return self.models.load()
        from invar.eval.transfer.graphs import load_graph_pair

        return load_graph_pair(path(self.models.encoder), self.models.backbone, self.models.device)


@options
class EvalPatchMatching(ProbeCommand):
    """Match the patches of clean views to those of randomized ones."""

    models: ModelOptions
    """Encoders."""
    data: Corpora
    """One or more corpora: folders, URLs, or patterns such as 'shard-{000..099}.tar'."""
    splits: SplitOptions
    """Tars without a manifest."""
    split: Literal["train", "val", "test"] = "test"
    """The split to score. Tune on val."""
    pairs: int = 2000
    """Score at most this many pairs."""

    def run(self) -> None:
        from invar.data.shards.opening import open_corpus

        if self.out:
            require_extras("eval")
        corpus = open_corpus(self.data, self.splits.patterns, [self.split])
        from invar.eval.patch_matching import patch_matching
        from invar.report import summaries

        models = self.models.load()
        files = self.result_files()
        with files.lock():
            result = patch_matching(*models, corpus, self.split, self.pairs, files)
            tables.show(summaries.patch_matching(result))
            if self.out:  # Only the charts need the eval extra.
                from invar.report import charts

                self.save_charts(charts.patch_matching, result)


@options
class EvalOod(ProbeCommand):
    """Test whether simulated frames can be told from real ones."""

    models: ModelOptions
    """Encoders."""
    real: Annotated[Path, FRAMES]
    """Real frames: a picture, a video, a folder of them, a pattern or a LeRobot dataset."""
    sim: Annotated[str, FRAMES]
    """Simulated frames: a corpus, or anything that --real takes."""
    cameras: CameraPairs = ()
    """A camera to compare, once for each. By default, those that have the same name in both."""
    size: Side = 224
    """Frames are resized to the area of a square with about this side."""
    ood: OodOptions
    """Sampling."""

    def run(self) -> None:
        real = open_frames(self.real)
        sim = open_frames(self.sim)
        other_rig = open_frames(self.ood.other_rig) if self.ood.other_rig else None
        from invar.data.real.cameras import pair_cameras

        pair_cameras(real, sim, self.cameras)
        from invar.eval.ood import ood
        from invar.report import charts, summaries

        models = self.models.load()
        files = self.result_files()
        with files.lock():
            result = ood(
                models, real, sim, self.cameras, other_rig, self.ood.frames, self.size, files
            )
            tables.show(summaries.ood(result), result.get("warnings", ()))
            self.save_charts(charts.ood, result)


@options
class EvalFigures(Command):
    """Draw attention maps, patch PCA and sim-to-real matches."""

    models: ModelOptions
    """Encoders."""
    real: Annotated[Path, FRAMES]
    """Real frames: a picture, a video, a folder of them, a pattern or a LeRobot dataset."""
    out: Annotated[Path, DIR]
    """Write result.json and the figures here."""
    json: OptionalFile = None
    """Also write the result here."""
    sim: Annotated[str | None, FRAMES] = None
    """Simulated frames to match with the real ones: a corpus, or anything that --real takes."""
    camera: Annotated[str | None, Arg("REAL[=SIM]")] = None
    """The camera to show, if there are several."""
    episode: Annotated[str | None, Arg("NAME")] = None
    """The episode to show. By default, the first."""
    frames: int | None = None
    """Show at most this many frames. By default, all of them."""
    size: Side = 336
    """Frames are resized to the area of a square with about this side."""

    def run(self) -> None:
        real = open_frames(self.real)
        sim = open_frames(self.sim) if self.sim else None
        from invar._utils.results import ResultFiles
        from invar.workflows.figures import draw_figures

        models = self.models.load()
        with ResultFiles(self.json, self.out).lock():
            result = draw_figures(
                models,
                real,
                sim,
                self.out,
                self.json,
                self.camera,
                self.episode,
                self.frames,
                self.size,
            )
        for name in result["files"]:
            print(self.out / name)


@options
class EvalRetention(ProbeCommand):
    """Measure what the encoder still knows of real images, and of objects' colors."""

    models: ModelOptions
    """Encoders."""
    real: Annotated[Path | None, FRAMES] = None
    """Real frames: a picture, a video, a folder of them, a pattern or a LeRobot dataset."""
    camera: Annotated[str | None, Arg("NAME")] = None
    """The camera of --real to use, if it has several."""
    size: Side = 224
    """Frames are resized to the area of a square with about this side."""
    datasets: RetentionOptions
    """Datasets."""

    def run(self) -> None:
        require_extras("eval")
        if not (self.real or self.datasets.names_a_dataset or self.datasets.color):
            raise InvarError("No dataset was given. Give --real, --classes, --depth or --davis.")
        real = open_frames(self.real) if self.real else None
        probes = self.datasets.open(self.size, real, self.camera)
        from invar.eval.retention import retention
        from invar.report import charts, summaries

        files = self.result_files()
        with files.lock():
            result = retention(self.models.load(), probes, files)
            tables.show(summaries.retention(result), result.get("warnings", ()))
            self.save_charts(charts.retention, result)


@options
class EvalReplay(ProbeCommand):
    """Replay recorded commands in simulation, and compare the tool's paths."""

    motion: MotionOptions
    """The arm."""

    def run(self) -> None:
        arm, log = self.motion.open()
        from invar.eval.sysid.dynamics.replay import replay
        from invar.report import charts, summaries

        files = self.result_files()
        with files.lock():
            result = replay(arm, log, self.motion.arm.units, self.motion.arm.joints, files)
            if unusable := result.get("unusable"):
                print(unusable)
            warnings = [line for line in result["warnings"] if line != unusable]
            tables.show(summaries.replay(result), warnings)
            self.save_charts(charts.replay, result)


@options
class EvalGap(Command):
    """Put every probe that applies on one page, with a verdict.

    Give --encoder, --real and --sim for the gap in appearance, --recording with --robot or --mjcf
    for the gap in dynamics, or both. With --encoder, --twin measures transfer.
    """

    out: Annotated[Path, DIR]
    """Write the page, result.json and the figures here."""
    json: OptionalFile = None
    """Also write the result here."""
    twin: Twins = ()
    """One or more folders from `invar calibrate pose`."""
    real: Annotated[Path | None, FRAMES] = None
    """Real frames: a picture, a video, a folder of them, a pattern, a LeRobot dataset or a twin."""
    sim: Annotated[str | None, FRAMES] = None
    """Simulated frames: a corpus, or anything that --real takes."""
    cameras: CameraPairs = ()
    """A camera to compare, once for each. By default, those that have the same name in both."""
    size: Side = 224
    """Frames are resized to the area of a square with about this side."""
    recording: Annotated[Path | None, Arg("PATH")] = None
    """The arm's commands and positions: a LeRobot dataset, or .npz or .csv files. By default,
    --real."""
    tools: Annotated[tuple[str, ...], Arg("SITE_OR_BODY")] = ()
    """A site or body to locate in the twins, once for each. The replay compares the first one's
    path."""
    models: ModelOptions | None = None
    """Encoders."""
    ood: OodOptions
    """Simulated against real frames."""
    datasets: RetentionOptions
    """Retention."""
    arm: ArmOptions
    """Dynamics."""

    def run(self) -> None:
        require_extras("eval")
        has_arm = bool(self.recording or self.arm.robot or self.arm.mjcf)
        needs_real = bool(self.sim or self.ood.other_rig or self.datasets.names_a_dataset)
        has_frames = bool(self.real or self.twin)
        is_incomplete = (has_frames and not self.models) or (needs_real and not self.real)
        if is_incomplete or not (has_frames or has_arm):
            raise InvarError(
                "Give --encoder, --real and --sim for the gap in appearance, --recording with "
                "--robot or --mjcf for the gap in dynamics, or both. With --encoder, --twin "
                "measures transfer."
            )
        from invar.data.real import twin

        real_path = self.real
        twin_folders = self.twin
        if real_path and twin.is_twin(real_path):
            twin_folders = twin_folders or (real_path,)
            real_path = real_path / twin.FRAMES if needs_real else None
        twins = open_twins(twin_folders) if twin_folders else []
        real = open_frames(real_path) if real_path else None
        sim = open_frames(self.sim) if self.sim else None
        other_rig = open_frames(self.ood.other_rig) if self.ood.other_rig else None
        from invar._utils.results import ResultFiles
        from invar.data.real.cameras import pair_cameras
        from invar.report import summaries
        from invar.workflows.gap import PAGE, AppearanceInputs, TransferInputs, gap

        appearance = dynamics = transfer = models = None
        if self.models and real:
            cameras = pair_cameras(real, sim or real, self.cameras)
            probes = self.datasets.open(self.size, real, next(iter(cameras)), self.ood.frames)
            models = self.models.load()
            appearance = AppearanceInputs(
                models, real, sim, cameras, probes, other_rig, self.ood.frames, self.size
            )
        if self.models and twins:
            frames = min(self.ood.frames, TransferConfig.frames)
            transfer = TransferInputs(models or self.models.load(), twins, self.tools, frames)
        # The arm opens after the encoder, since triton crashes if it is imported after Mesa.
        if has_arm:
            recording = self.recording or real_path
            if not recording:
                raise InvarError("Give --recording the arm's commands and positions.")
            arm, log = self.arm.open(recording, self.tools[0] if self.tools else None)
            from invar.eval.sysid.dynamics.replay import replay

            dynamics = replay(arm, log, self.arm.units, self.arm.joints)
        with ResultFiles(self.json, self.out).lock():
            result = gap(appearance, dynamics, self.out, self.json, transfer)
        tables.show(summaries.transfer(result["transfer"]) if twins else [], result["warnings"])
        print(result["verdict"]["summary"])
        print(f"  Appearance: {result['verdict']['appearance']['text']}")
        print(f"  Dynamics: {result['verdict']['dynamics']['text']}")
        print(f"Report: {self.out / PAGE}")
