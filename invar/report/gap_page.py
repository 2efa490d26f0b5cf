"""The page of `invar eval gap`, as one self-contained HTML file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from invar.report import charts, data_uris, summaries, verdict
from invar.report.template import write_page
from invar.report.transfer_page import transfer_section

if TYPE_CHECKING:
    from invar.eval.transfer.evaluate import TransferEvaluation
    from invar.workflows.gap import GapResult


class _Section(NamedTuple):
    tables: list[summaries.Summary]
    charts: dict[str, str]


def write_gap_page(
    path: Path,
    result: GapResult,
    sheets: dict[str, dict[str, Image.Image]],
    transfer: TransferEvaluation | None,
) -> None:
    """Write a section for each probe that ran. `sheets` has each camera's feature pictures."""
    sections = {}

    def add(name: str, tables: list[summaries.Summary], drawn: charts.Charts) -> None:
        sections[name] = _Section(tables, {key: data_uris.chart(drawn[key]) for key in drawn})

    with charts.styled():
        if ood := result.get("ood"):
            add("ood", summaries.ood(ood), charts.ood(ood))
        if matches := result.get("patch_matching"):
            add("patch_matching", summaries.patch_matching(matches), charts.patch_matching(matches))
        if retention := result.get("retention"):
            add("retention", summaries.retention(retention), charts.retention(retention))
        if replay := result.get("replay"):
            add("replay", summaries.replay(replay), charts.replay(replay))
    pictures = {
        camera: {name: data_uris.photo(sheet) for name, sheet in kinds.items()}
        for camera, kinds in sheets.items()
    }
    answer = result["verdict"]["summary"]
    lead = None  # The picture that the page opens with, and its kind.
    if transfer:
        answer = answer.removeprefix(transfer.result["verdict"]).strip()
    elif pictures:
        lead = "pca", next(iter(pictures.values())).pop("pca")
    elif replay:
        lead = "motion", sections["replay"].charts.pop("motion")
    write_page(
        path,
        "gap.html",
        result=result,
        answer=answer,
        lead=lead,
        unusable=replay and replay.get("unusable"),
        sections=sections,
        sheets=pictures,
        margins=verdict,
        transfer=transfer and transfer_section(transfer),
    )
