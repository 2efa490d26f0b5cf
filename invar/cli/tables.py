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
    megabytes = sum(shard.bytes for shard in corpus.shards) / 1e6
    print(
        f"{corpus.folder}: {pairs.total()} pairs in {len(corpus.shards)} shards, {megabytes:.1f} MB"
    )
    mix({"split": pairs, "rejected": corpus.rejected})


def mix(counts: dict[str, Counter[str]]) -> None:
    for kind, counter in counts.items():
        listed = ", ".join(f"{name} {count}" for name, count in counter.most_common())
        print(f"  {kind:<9} {listed or 'none'}")


def finding(subject: str, works: bool, detail: str) -> None:
    mark = ("ok   ", "green") if works else ("FIX  ", "bold red")
    console.print(Text.assemble(mark, f"{subject:<9} {detail}"), soft_wrap=True)
