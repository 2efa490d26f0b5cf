"""The page of `invar eval gap`: one HTML file that needs nothing else."""

from pathlib import Path

from PIL import Image

from invar._utils.results import Result
from invar.eval.transfer.evaluate import Evaluation
from invar.report import charts, figures, summaries, verdict
from invar.report.template import write_page
from invar.report.transfer_page import transfer_section

PROBES = ("ood", "patch_matching", "retention", "replay")


def write_gap_page(
    path: Path,
    result: Result,
    sheets: dict[str, dict[str, Image.Image]],
    transfer: Evaluation | None,
) -> None:
    """`sheets` has the viewer's pictures for each camera."""
    measured = [name for name in PROBES if name in result]
    with charts.styled():
        drawn = {
            name: [figures.chart(one) for one in getattr(charts, name)(result[name]).values()]
            for name in measured
        }
    write_page(
        path,
        "gap.html",
        result=result,
        tables={name: getattr(summaries, name)(result[name]) for name in measured},
        charts=drawn,
        sheets={
            camera: {name: figures.photo(sheet) for name, sheet in kinds.items()}
            for camera, kinds in sheets.items()
        },
        margins=verdict,
        transfer=transfer and transfer_section(transfer),
    )
