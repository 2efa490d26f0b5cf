"""The page of `invar eval transfer`, whose pictures and tables the gap page shows too."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from invar.report import data_uris, panels, summaries
from invar.report.template import write_page

if TYPE_CHECKING:
    from invar.eval.transfer.evaluate import TransferEvaluation, TransferSamples
    from invar.eval.transfer.examples import TransferExample

PAGE = "report.html"


class TransferSection(NamedTuple):
    """What transfer_section.html shows. `cameras` has rows of data URIs, by caption."""

    cameras: dict[str, list[dict[str, str]]]
    tables: list[summaries.Summary]
    samples: dict[str, TransferSamples]


def write_transfer_page(
    path: Path, evaluation: TransferEvaluation, notice: str | None = None
) -> None:
    """Write the page. A `notice` takes the place of the verdict as its heading."""
    section = transfer_section(evaluation)
    write_page(path, "transfer.html", result=evaluation.result, transfer=section, notice=notice)


def transfer_section(evaluation: TransferEvaluation) -> TransferSection:
    result = evaluation.result
    cameras = {name: list(map(_pictures, rows)) for name, rows in evaluation.examples.items()}
    return TransferSection(cameras, summaries.transfer(result), result["samples"])


def _pictures(example: TransferExample) -> dict[str, str]:
    marked = panels.keypoints(example.real, example.true_keypoints, example.predicted_keypoints)
    pictures = {
        "Real frame": data_uris.photo(marked),
        "Its render": data_uris.photo(example.render),
    }
    for model, pca in (("Backbone", example.backbone_pca), ("Encoder", example.encoder_pca)):
        for domain, colors in zip(("real", "render"), pca, strict=True):
            enlarged = panels.patch_colors(example.real, colors)
            pictures[f"{model}, {domain}"] = data_uris.photo(enlarged)
    return pictures
