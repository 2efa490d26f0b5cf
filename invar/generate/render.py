"""`invar render`: plan the shards, have workers render the missing ones, keep the manifest."""

from dataclasses import replace
from pathlib import Path

from invar import __version__
from invar.config import dump, essentials, parse
from invar.corpus import Corpus, Shard
from invar.corpus.manifest import MANIFEST
from invar.corpus.shard import SIDECAR
from invar.errors import InvarError
from invar.files import PARTIAL, remove
from invar.folders import check_free, check_same, claim
from invar.generate.config import RenderConfig
from invar.generate.plan import ShardPlan, plan_shards
from invar.generate.workers import Pool
from invar.progress import console, track
from invar.sim.gl import find_backend


def render_corpus(config: RenderConfig, out: Path) -> Corpus:
    """Render the corpus that `config` describes, or whatever of it is missing or damaged."""
    check_free(out, MANIFEST, "corpus")
    backend = find_backend()
    console.print(f"Rendering with {backend.name}: {backend.renderer}")
    with Pool(config, backend, out) as pool:
        inputs = pool.check()
        if inputs.get("cut_by_time"):
            console.print(
                "The states have fewer than three episodes, so they are split by time. Val and "
                "test will resemble train more than separate episodes would."
            )
        source = {"inputs": inputs, "invar": __version__, "gl_renderer": backend.renderer}
        with claim(out, MANIFEST, "corpus"):
            corpus = Corpus(out, dump(config), source, config.pairs, [])
            if (out / MANIFEST).exists():
                corpus = _resume(out, config, inputs)
            return _fill(corpus, plan_shards(config), pool)


def _resume(out: Path, config: RenderConfig, inputs: dict[str, str]) -> Corpus:
    corpus = Corpus.read(out)
    stored = essentials(parse(RenderConfig, corpus.config)) | corpus.source["inputs"]
    check_same(out, stored, essentials(config) | inputs)
    return corpus


def _fill(corpus: Corpus, plans: list[ShardPlan], pool: Pool) -> Corpus:
    folder = corpus.folder
    done = {plan.name: shard for plan in plans if (shard := _finished(folder, plan))}

    def gather() -> Corpus:
        gathered = replace(corpus, shards=[done[plan.name] for plan in plans if plan.name in done])
        gathered.write_manifest()
        return gathered

    gather()
    try:
        with track(
            "Rendering", corpus.planned_pairs, sum(s.count for s in done.values())
        ) as advance:
            for shard in pool.render([plan for plan in plans if plan.name not in done], advance):
                done[shard.name] = shard
    finally:
        pool.stop()
        for leftover in folder.glob(f".*{PARTIAL}"):
            remove(leftover)
        corpus = gather()
    return corpus


def _finished(folder: Path, plan: ShardPlan) -> Shard | None:
    try:
        shard = Shard.from_json(SIDECAR.read(folder / f"{plan.name}.json"))
    except (FileNotFoundError, InvarError):
        return None
    return None if shard.damage(folder, hash_it=True) else shard
