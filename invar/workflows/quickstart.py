"""`invar quickstart`: render, pretrain, export, score, and report."""

from collections.abc import Sequence
from pathlib import Path

import torch

from invar._utils.folders import LOCK, check_free, sole_writer
from invar._utils.progress import console
from invar._utils.results import ResultFiles
from invar.data.shards import Corpus
from invar.encoder.loading import load_backbone
from invar.encoder.vit import Backbone, patch_size
from invar.errors import InvarError
from invar.eval.models import ModelPair, load_model_pair
from invar.eval.patch_matching import PairFrames, PatchMatchingResult, patch_matching
from invar.generate import RenderConfig, render_corpus
from invar.metrics.matching import FRAME_SIZE
from invar.metrics.pca import pca_colors
from invar.pretrain.config import PretrainConfig
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.loader.sources import open_photos
from invar.pretrain.logger import read_metrics
from invar.pretrain.preflight import check_gpus
from invar.pretrain.run import RUN, Run
from invar.pretrain.warm_start import WarmStart, with_history
from invar.report import verdict
from invar.report.training_page import PcaExample, TrainingReport, write_training_page

PCA_PAIRS = 3


def quickstart(rendering: RenderConfig, training: PretrainConfig, out: Path) -> PatchMatchingResult:
    """Run the whole pipeline in `out`. Each stage resumes where it was left."""
    # A kill before the manifest leaves only the corpus's folder, which `render_corpus` checks.
    if {path.name for path in out.glob("*")} - {LOCK} != {"corpus"}:
        check_free(out, "corpus/manifest.json", "quickstart")
    check_ready(training, out)
    with sole_writer(out / LOCK, out):
        return _run_stages(rendering, training, out)


def _run_stages(
    rendering: RenderConfig, training: PretrainConfig, out: Path
) -> PatchMatchingResult:
    console.print("[1/4] Render each state clean and randomized", style="bold")
    corpus = render_corpus(rendering, out / "corpus")

    console.print("[2/4] Fine-tune the encoder", style="bold")
    pretrain(training, [corpus.folder], out / "run")
    export(out / "run", out / "encoder")

    console.print("[3/4] Evaluate patch matching on the test split", style="bold")
    models = load_model_pair(str(out / "encoder"), training.backbone, cached=False)
    result = patch_matching(*models, corpus, outputs=ResultFiles(out / "report.json"))

    console.print("[4/4] Write the report", style="bold")
    write_report(out, models, corpus, result, verdict.patch_matching(result))
    return result


def check_ready(training: PretrainConfig, out: Path) -> Backbone:
    """Refuse now whatever would fail after the rendering. Returns the backbone, which it loads."""
    for product in (out / "encoder", out / "report.json"):
        if product.exists() and not (out / "run" / RUN).exists():
            raise InvarError(
                f"{product} exists, but {out / 'run'}, which produced it, does not. "
                "Move or delete it."
            )
    check_gpus()
    open_photos(training)
    backbone = load_backbone(training.backbone)
    training.views.check_fits(patch_size(backbone.vit))
    return with_history(backbone, WarmStart.open(training.adapters, backbone))


def write_report(
    out: Path,
    models: ModelPair,
    corpus: Corpus,
    result: PatchMatchingResult,
    heading: str,
    warnings: Sequence[str] = (),
) -> None:
    """Write report.html for the run in `out`."""
    report = TrainingReport(
        result=result,
        verdict=heading,
        warnings=warnings,
        corpus=corpus,
        run=Run.read(out / "run"),
        log=read_metrics(out / "run"),
        examples=pca_examples(models, corpus, result["split"], PCA_PAIRS),
    )
    write_training_page(out / "report.html", report)


def pca_examples(models: ModelPair, corpus: Corpus, split: str, count: int) -> list[PcaExample]:
    """Color the patches of a few pairs. A pair's two views share one PCA basis."""
    frames = PairFrames.of(list(corpus.samples(split, count)), FRAME_SIZE)
    examples = []
    for views in torch.stack([frames.clean, frames.randomized], dim=1):
        encoder, backbone = (pca_colors(model.encoder(views).patches).cpu() for model in models)
        examples.append(PcaExample(views.numpy(), backbone.numpy(), encoder.numpy()))
    return examples
