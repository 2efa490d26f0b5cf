"""Results, as the terminal shows them."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from invar.report.wording import READS, Share, verdict

if TYPE_CHECKING:
    from invar.corpus import Corpus

console = Console(markup=False, highlight=False, emoji=False)


def patch_matching(result: dict[str, Any]) -> None:
    table = Table("", "Backbone", "Encoder", box=box.SIMPLE_HEAD)
    for name, (title, _) in READS.items():
        table.add_row(title, str(Share.of(result["backbone"], name)), str(Share.of(result, name)))
    table.add_row("Errors removed", "", str(Share.of(result, "errors_removed")), style="bold")
    console.print(table)
    print(
        f"{result['pairs']} {result['split']} pairs from {result['episodes']} episodes, with 95% "
        f"intervals.\n{verdict(result)}"
    )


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
