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
    charts: list[str]


def write_gap_page(
    path: Path,
    result: GapResult,
    sheets: dict[str, dict[str, Image.Image]],
    transfer: TransferEvaluation | None,
) -> None:
    """Write a section for each probe that ran. `sheets` has each camera's feature pictures."""
    sections = {}

    def add(name: str, tables: list[summaries.Summary], drawn: charts.Charts) -> None:
        sections[name] = _Section(tables, [data_uris.chart(figure) for figure in drawn.values()])

    with charts.styled():
        if ood := result.get("ood"):
            add("ood", summaries.ood(ood), charts.ood(ood))
        if matches := result.get("patch_matching"):
            add("patch_matching", summaries.patch_matching(matches), charts.patch_matching(matches))
        if retention := result.get("retention"):
            add("retention", summaries.retention(retention), charts.retention(retention))
        if replay := result.get("replay"):
            add("replay", summaries.replay(replay), charts.replay(replay))
    write_page(
        path,
        "gap.html",
        result=result,
        sections=sections,
        sheets={
            camera: {name: data_uris.photo(sheet) for name, sheet in kinds.items()}
            for camera, kinds in sheets.items()
        },
        margins=verdict,
        transfer=transfer and transfer_section(transfer),
    )
