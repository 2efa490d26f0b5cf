"""Results, as the terminal shows them."""

import sys
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from invar.report.summaries import Summary

if TYPE_CHECKING:
    from invar.data.shards import Corpus

# A log has no width to fit, so its tables are not folded.
console = Console(
    markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160
)


def show(summaries: Iterable[Summary], warnings: Iterable[str] = ()) -> None:
    for summary in summaries:
        table = Table(box=box.SIMPLE_HEAD)
        for heading in (summary.title, *summary.columns):
            table.add_column(Text(heading), overflow="fold")
        for row in summary.rows:
            table.add_row(*map(Text, (row.title, *row.cells)))
        console.print(table)
        print(summary.note)
    for line in warnings:
        print(f"Warning: {line}", file=sys.stderr)


def corpus(corpus: "Corpus") -> None:
    pairs = Counter[str]()
    for shard in corpus.shards:
        pairs[shard.split] += shard.count
    total, rejected = pairs.total(), corpus.rejected
    planned = f" (of {corpus.planned_pairs} planned)" if total < corpus.planned_pairs else ""
    print(f"{corpus.folder}: {total} pairs{planned} in {len(corpus.shards)} shards")
    if total:
        size = sum(shard.bytes for shard in corpus.shards)
        seconds = sum(shard.stats["cpu_seconds"] for shard in corpus.shards)
        _line("size", f"{size / 1e6:.1f} MB, {size / total / 1e3:.1f} kB a pair")
        _line(
            "cost",
            f"{seconds / 3600:.3g} core-hours, {total / max(seconds, 0.01):.1f} pairs/s a core",
        )
        _line("yield", f"{total / (total + rejected.total()):.1%} of views passed the gate")
        mix({"rejected": rejected, "split": pairs})


def _line(label: str, text: str) -> None:
    print(f"  {label:<9} {text}")


def mix(counts: dict[str, Counter[str]]) -> None:
    for kind, counter in counts.items():
        listed = ", ".join(f"{name} {count}" for name, count in counter.most_common())
        _line(kind, listed or "none")


def finding(subject: str, works: bool, detail: str) -> None:
    mark = ("ok   ", "green") if works else ("FIX  ", "bold red")
    console.print(Text.assemble(mark, f"{subject:<9} {detail}"), soft_wrap=True)
