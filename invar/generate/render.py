"""`invar render`: check the inputs, plan the shards, and have workers render the missing ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path

from invar._utils.folders import check_same
from invar._utils.progress import console
from invar.config import dump, parse, resume_settings
from invar.data.shards import Corpus, Shard
from invar.data.shards.manifest import (
    MANIFEST,
    CorpusInputs,
    CorpusSource,
    MadeWith,
    check_manifest_kept,
)
from invar.generate.cameras import describe_yields
from invar.generate.config import PATH_FIELDS, RenderConfig
from invar.generate.plan import ShardPlan, plan_shards, share_of_job
from invar.generate.real_pairs import render_real_pairs
from invar.generate.resume import CorpusWriter
from invar.sim.workers import WorkerPool
from invar.version import __version__


def render_corpus(config: RenderConfig, out: Path) -> Corpus:
    """Render whatever is missing or damaged of this job's shards. Other jobs may run meanwhile."""
    check_manifest_kept(out)
    writer = CorpusWriter(out)
    if (out / MANIFEST).is_file() and "repaint_objects" not in Corpus.read(out).config:
        # A corpus from before this field repainted its objects, and is finished as it began.
        config = replace(config, repaint_objects=True)
    with WorkerPool(config.workers, config.worker_timeout) as pool:
        if config.twin:
            return render_real_pairs(config, writer, pool)
        console.print(f"Rendering with {pool.backend.name}: {pool.backend.renderer}")
        plans = plan_shards(config)
        jobs: dict[ShardPlan, Callable[[], Shard]] = {
            plan: partial(_render_shard, config, out, plan) for plan in share_of_job(plans, config)
        }
        pool.start(len(jobs))  # The other workers start up while one checks the inputs.
        (inputs,) = pool.run([partial(_check_inputs, config)])
        _start_or_resume(writer, config, inputs, pool.backend.renderer)
        corpus = writer.complete(pool, plans, jobs, "Rendering")
    for line in describe_yields(corpus.shards):
        console.print(line)
    return corpus


def _check_inputs(config: RenderConfig) -> CorpusInputs:
    from invar.generate import pairs

    return pairs.check_inputs(config)


def _render_shard(config: RenderConfig, out: Path, plan: ShardPlan) -> Shard:
    from invar.generate import pairs

    return pairs.render_shard(config, out, plan)


def _start_or_resume(
    writer: CorpusWriter, config: RenderConfig, inputs: CorpusInputs, gl_renderer: str
) -> None:
    if inputs.get("cut_by_time"):
        console.print(
            "The states have fewer than three episodes, so they are split by time. Val and test "
            "will resemble train more than separate episodes would."
        )
    if inputs.get("state_count", config.pairs) < config.pairs:
        console.print(f"There are {inputs['state_count']} states, so some will be used again.")
    made_with: MadeWith = {
        "invar": __version__,
        "mujoco": metadata.version("mujoco"),
        "gl_renderer": gl_renderer,
    }
    # Paths are stored absolute, so that samples can be rendered again from any folder.
    paths = {name: getattr(config, name) for name in PATH_FIELDS}
    paths = {name: str(Path(path).expanduser().absolute()) for name, path in paths.items() if path}

    def resume(stored: Corpus) -> Corpus:
        stored_config = parse(RenderConfig, {"repaint_objects": True} | stored.config)
        stored_settings = resume_settings(stored_config) | dict(stored.source["inputs"])
        check_same(writer.out, stored_settings, resume_settings(config) | dict(inputs))
        if made_with not in stored.source["made_with"]:
            stored.source["made_with"].append(made_with)
            console.print(
                "This corpus was started with other versions or another OpenGL renderer, so its "
                "new shards may look a little different. The manifest lists both."
            )
        return replace(stored, config=stored.config | paths)

    source: CorpusSource = {"inputs": inputs, "made_with": [made_with]}
    writer.start(Corpus(writer.out, dump(config) | paths, source, config.pairs, []), resume)
