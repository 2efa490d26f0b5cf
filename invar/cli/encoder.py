"""`invar pretrain`, `invar export` and `invar publish`."""

from pathlib import Path
from typing import Annotated

from invar._utils.options import Arg, frame_size, number, path
from invar.cli.base import Command, Corpora, RecipeCommand, Section, options
from invar.cli.inputs import FRAMES, open_calibration
from invar.errors import InvarError, require_extras

_STRENGTH = Arg("SHARE", number(lambda value: 0 < value <= 1, "above 0, and at most 1"))


@options
class Pretrain(RecipeCommand):
    """Fine-tune a backbone on a corpus."""

    EXTRAS = ("train",)
    COMMON = ("--backbone", "--steps", "--batch-size", "--optim.lr", "--checkpoint-every")

    data: Corpora
    """One or more corpora: folders, URLs, or patterns such as 'shard-{000..099}.tar'."""
    out: Annotated[Path, Arg("RUN")]
    """A new folder, or one to resume."""

    @staticmethod
    def sections() -> list[Section]:
        from invar.pretrain.config import PretrainConfig

        return [Section("pretrain", PretrainConfig)]

    def run(self) -> None:
        from invar.pretrain.config import PretrainConfig
        from invar.pretrain.launch import pretrain

        pretrain(self.load(PretrainConfig), list(self.data), self.out)


@options
class Export(Command):
    """Write an encoder's folder, from a run or from another encoder."""

    source: Annotated[str, Arg("RUN_OR_ENCODER", positional=True)]
    """A folder from `invar pretrain`, or anything that invar.load takes."""
    out: Annotated[Path, Arg("ENCODER")]
    """The folder to write."""
    checkpoint: Annotated[str | None, Arg("best|last|STEP")] = None
    """Which checkpoint of the run to export. By default, the best, unless it has collapsed."""
    strength: Annotated[float | None, _STRENGTH] = None
    """Keep this share of the run's change from its backbone, to undo forgetting. By default, 1."""
    onnx: Annotated[tuple[tuple[int, int], ...] | None, Arg("HxW", frame_size, many=True)] = None
    """Add an ONNX graph for each of these frame sizes, or for 224x224 if you name none."""
    gpu: bool = False
    """With --onnx, also add graphs that keep each attention whole, as a GPU's engines prefer."""
    int8: Annotated[str | None, FRAMES] = None
    """With --onnx, also add int8 graphs for ONNX Runtime, calibrated on this recording: a video, a
    folder of pictures or videos, a LeRobot dataset, a twin or a corpus."""
    cameras: Annotated[tuple[str, ...], Arg("NAME")] = ()
    """A camera of --int8 to calibrate on, once for each. By default, all of them."""

    def run(self) -> None:
        if self.onnx is not None:
            require_extras("onnx")
        elif self.gpu or self.int8:
            raise InvarError(f"{'--gpu' if self.gpu else '--int8'} needs --onnx, and a frame size.")
        sample_frames = open_calibration(self.int8, self.cameras)
        from invar.encoder.loading import load_backbone
        from invar.encoder.saving import save_encoder

        run = path(self.source)
        if (run / "run.json").exists():
            require_extras("train")
            from invar.pretrain.export import export

            export(run, self.out, self.checkpoint or "best", self.strength or 1)
        elif self.checkpoint or self.strength:
            flag = "--checkpoint" if self.checkpoint else "--strength"
            raise InvarError(f"{self.source} is not a run, so it has no checkpoints. Omit {flag}.")
        else:
            save_encoder(load_backbone(self.source), self.out)
        print(f"Encoder: invar.load({str(self.out)!r})")
        if self.onnx is not None:
            from invar.encoder.onnx import export_int8, export_onnx

            backbone = load_backbone(self.out.absolute())
            for size in self.onnx or [(224, 224)]:
                print(f"ONNX:    {export_onnx(backbone, self.out, size)}", flush=True)
                if self.gpu:
                    print(f"GPU:     {export_onnx(backbone, self.out, size, gpu=True)}", flush=True)
                if sample_frames:
                    graph, agreement = export_int8(backbone, self.out, *sample_frames(size))
                    print(f"int8:    {graph}\n         {agreement}", flush=True)


@options
class Publish(Command):
    """Upload an encoder to the Hugging Face Hub."""

    encoder: Annotated[Path, Arg("ENCODER", positional=True)]
    """A folder from `invar export`."""
    repo: Annotated[str, Arg("OWNER/NAME")]
    """The model repository to upload to."""
    public: bool = False
    """Make the repository public. By default it is private."""
    replace: bool = False
    """Upload even if the repository holds other weights."""
    dry_run: bool = False
    """Check and list the files, and send nothing."""

    def run(self) -> None:
        from invar.encoder.hub import collect_files, upload

        files = collect_files(self.encoder, self.repo)
        for name, file in files.items():
            print(f"{len(file) / 1e6:8.2f} MB  {name}")
        visibility = "public" if self.public else "private"
        if self.dry_run:
            print(f"Nothing was sent. These files would go to the {visibility} model {self.repo}.")
            return
        commit = upload(files, self.repo, self.public, self.replace)
        print(f"Published ({visibility}): invar.load({self.repo!r}, revision={commit!r})")
