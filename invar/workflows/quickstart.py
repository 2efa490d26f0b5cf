"""`invar quickstart`: render, pretrain, export, score, and report."""

from pathlib import Path
from typing import Any

from invar._utils.folders import check_free
from invar._utils.progress import console
from invar._utils.results import ResultFiles
from invar.encoder.loading import load_backbone
from invar.encoder.vit import patch_size
from invar.errors import InvarError
from invar.eval.models import load_model_pair
from invar.eval.patch_matching import patch_matching
from invar.generate import RenderConfig, render_corpus
from invar.pretrain import PretrainConfig, export, pretrain
from invar.pretrain.loader.sources import open_photos
from invar.pretrain.run import RUN, Run
from invar.report.training_page import write_report


def quickstart(rendering: RenderConfig, training: PretrainConfig, out: Path) -> dict[str, Any]:
    """Each stage picks up where it was left. Returns the patch-matching result."""
    check_ready(training, out, "quickstart", "corpus/manifest.json")

    console.print("[1/4] Render each state clean and randomized", style="bold")
    corpus = render_corpus(rendering, out / "corpus")

    console.print("[2/4] Teach the backbone that both look the same", style="bold")
    pretrain(training, [corpus.folder], out / "run")
    export(out / "run", out / "encoder")

    console.print("[3/4] Match patches on the test split, after and before", style="bold")
    encoder, backbone = load_model_pair(str(out / "encoder"), training.backbone, cached=False)
    result = patch_matching(encoder, backbone, corpus, outputs=ResultFiles(out / "report.json"))

    console.print("[4/4] Write the report", style="bold")
    write_report(out / "report.html", result, corpus, Run.read(out / "run"), encoder, backbone)
    return result


def check_ready(training: PretrainConfig, out: Path, kind: str, marker: str) -> None:
    """Refuse now whatever would fail after the rendering."""
    check_free(out, marker, kind)
    for product in (out / "encoder", out / "report.json"):
        if product.exists() and not (out / "run" / RUN).exists():
            raise InvarError(
                f"{product} is from a run that is gone. Move or delete it, and try again."
            )
    open_photos(training)
    training.views.check_fits(patch_size(load_backbone(training.backbone).vit))
