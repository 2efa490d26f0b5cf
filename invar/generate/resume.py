"""Writing whatever a corpus still lacks, while other commands may be writing other shards of it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from invar._utils.folders import OutputFolder
from invar._utils.progress import track
from invar.data.shards import Corpus, Shard
from invar.data.shards.manifest import FORMAT, MANIFEST, Manifest
from invar.data.shards.shard import SIDECAR, discard_unfinished
from invar.errors import InvarError
from invar.generate.plan import ShardPlan
from invar.sim.workers import WorkerPool


class CorpusWriter:
    """A corpus's output folder. It is locked only while the manifest changes."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._folder = OutputFolder(out, MANIFEST, FORMAT, "corpus", patience_s=-1)
        self._folder.check_free()

    def start(self, corpus: Corpus, resume: Callable[[Corpus], Corpus]) -> None:
        """Write a new corpus's manifest. If one is stored, `resume` checks and updates that."""

        def merge(stored: Manifest, _requested: Manifest) -> Manifest:
            return resume(Corpus.from_json(stored, self.out)).to_json()

        with self._folder.update(corpus.to_json(), merge):
            pass  # The lock is not kept, since other jobs render other shards of this corpus.

    def complete(
        self,
        pool: WorkerPool,
        plans: list[ShardPlan],
        jobs: dict[ShardPlan, Callable[[], Shard]],
        label: str,
    ) -> Corpus:
        """Run the jobs whose shards are missing or damaged, and list all of `plans` that exist."""
        missing = [plan for plan in jobs if not self._is_intact(plan)]
        total = sum(plan.count for plan in jobs)
        try:
            with track(label, total, total - sum(plan.count for plan in missing)) as advance:
                pool.run([jobs[plan] for plan in missing], advance)
        finally:
            for plan in missing:
                discard_unfinished(self.out, plan.name)
            with self._folder.lock():
                shards = [shard for shard in map(self._read_sidecar, plans) if shard]
                corpus = replace(Corpus.read(self.out), shards=shards)
                corpus.write_manifest()
        return corpus

    def _read_sidecar(self, plan: ShardPlan) -> Shard | None:
        try:
            return Shard.from_json(SIDECAR.read(self.out / f"{plan.name}.json"))
        except (FileNotFoundError, InvarError):
            return None

    def _is_intact(self, plan: ShardPlan) -> bool:
        shard = self._read_sidecar(plan)
        return shard is not None and not shard.damage(self.out, verify_hash=True)
