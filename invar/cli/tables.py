"""Results, as the terminal shows them. rich is imported on first use, so that --help is quick."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

    from invar.data.shards import Corpus
    from invar.eval.sysid.pose.records import CameraRecord
    from invar.report.summaries import Summary


def show(summaries: Iterable["Summary"], warnings: Iterable[str] = ()) -> None:
    """Print each summary as a table, and then the warnings."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    for summary in summaries:
        table = Table(box=box.SIMPLE_HEAD)
        for heading in (summary.title, *summary.columns):
            table.add_column(Text(heading), overflow="fold")
        for row in summary.rows:
            table.add_row(*map(Text, (row.title, *row.cells)))
        _console().print(table)
        print(summary.note)
    show_warnings(warnings)


def show_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def show_corpus(corpus: "Corpus") -> None:
    pairs = Counter[str]()
    for shard in corpus.shards:
        pairs[shard.split] += shard.count
    total = pairs.total()
    planned = f" (of {corpus.planned_pairs} planned)" if total < corpus.planned_pairs else ""
    print(f"{corpus.name}: {total} pairs{planned} in {len(corpus.shards)} shards")
    if total:
        size = sum(shard.bytes for shard in corpus.shards)
        _line("size", f"{size / 1e6:.1f} MB, {size / total / 1e3:.1f} kB a pair")
        if corpus.config:  # Only a manifest records how its shards were rendered.
            seconds = sum(shard.stats["cpu_seconds"] for shard in corpus.shards)
            rate = total / max(seconds, 0.01)
            passed = total / (total + corpus.rejected.total())
            _line("cost", f"{seconds / 3600:.3g} core-hours, {rate:.1f} pairs/s a core")
            _line("yield", f"{passed:.1%} of views passed the label check")
            show_counts({"rejected": corpus.rejected})
        show_counts({"split": pairs})


def show_counts(counts: Mapping[str, Counter[str]]) -> None:
    for kind, counter in counts.items():
        listed = ", ".join(f"{name} {count}" for name, count in counter.most_common())
        _line(kind, listed or "none")


def show_camera(name: str, camera: "CameraRecord") -> None:
    """Print what `invar calibrate pose` fitted for one camera, and what it held fixed."""
    values = {
        "pose": f"moved {100 * camera.moved_m:.1f} cm and {camera.turned_degrees:.1f} degrees",
        "focal": f"{camera.focal:.1f} px",
        "lag": f"{camera.lag:.2f} frames",
    }
    print(f"Camera {name}: {camera.frames} frames of {camera.width}x{camera.height}")
    for parameter, value in values.items():
        how = f"held fixed: {camera.held[parameter]}" if parameter in camera.held else "fitted"
        _line(parameter, f"{value} ({how})")
    if camera.outline_offset is not None:
        _line("outlines", f"score {camera.outline_score:.2f}, {camera.outline_offset:.1f} px off")


def show_check(name: str, passed: bool, detail: str) -> None:
    """Print one line of `invar doctor`."""
    from rich.text import Text

    mark = ("ok   ", "green") if passed else ("FIX  ", "bold red")
    _console().print(Text.assemble(mark, f"{name:<9} {detail}"), soft_wrap=True)


def _line(label: str, text: str) -> None:
    print(f"  {label:<9} {text}")


def _console() -> "Console":
    from rich.console import Console

    # A log has no width to fit, so its tables are not folded.
    width = None if sys.stdout.isatty() else 160
    return Console(markup=False, highlight=False, emoji=False, width=width)
