"""`invar render`: plan the shards, have workers render the missing ones, keep the manifest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from invar._utils.folders import LOCK, check_free, check_same
from invar._utils.progress import console, track
from invar.config import dump, essentials, parse
from invar.data.shards import Corpus, Shard
from invar.data.shards.manifest import MANIFEST, check_manifest_kept
from invar.data.shards.shard import SIDECAR, discard_unfinished
from invar.errors import InvarError
from invar.generate.config import PATH_FIELDS, RenderConfig
from invar.generate.plan import ShardPlan, plan_shards, share_of_job
from invar.generate.real_pairs import render_real_pairs
from invar.generate.workers import Pool
from invar.sim.render.gl import GLBackend, find_backend
from invar.version import __version__


def render_corpus(config: RenderConfig, out: Path) -> Corpus:
    """Render whatever is missing or damaged of this job's shards. Other jobs may run meanwhile."""
    check_manifest_kept(out)
    if config.twin:
        return render_real_pairs(config, out)
    check_free(out, MANIFEST, "corpus")
    backend = find_backend()
    console.print(f"Rendering with {backend.name}: {backend.renderer}")
    plans = plan_shards(config)
    mine = share_of_job(plans, config)
    with Pool(config, backend, out) as pool:
        _start_or_resume(out, config, pool.check(len(mine)), backend)
        missing = [plan for plan in mine if not _is_whole(out, plan)]
        total = sum(plan.count for plan in mine)
        try:
            with track("Rendering", total, total - sum(plan.count for plan in missing)) as advance:
                pool.render(missing, advance)
        finally:
            pool.stop()
            for plan in missing:
                discard_unfinished(out, plan.name)
            corpus = _gather(out, plans)
    return corpus


@contextmanager
def _manifest_lock(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / LOCK):
        yield


def _start_or_resume(
    out: Path, config: RenderConfig, inputs: dict[str, Any], backend: GLBackend
) -> None:
    if inputs.get("cut_by_time"):
        console.print(
            "The states have fewer than three episodes, so they are split by time. Val and test "
            "will resemble train more than separate episodes would."
        )
    if inputs.get("state_count", config.pairs) < config.pairs:
        console.print(f"There are {inputs['state_count']} states, so some will be used again.")
    made_with = {
        "invar": __version__,
        "mujoco": metadata.version("mujoco"),
        "gl_renderer": backend.renderer,
    }
    # Absolute, so that samples can be drawn again from any folder.
    paths = {name: getattr(config, name) for name in PATH_FIELDS}
    paths = {name: str(Path(path).expanduser().absolute()) for name, path in paths.items() if path}
    with _manifest_lock(out):
        if (out / MANIFEST).exists():
            corpus = Corpus.read(out)
            stored = essentials(parse(RenderConfig, corpus.config)) | corpus.source["inputs"]
            check_same(out, stored, essentials(config) | inputs)
            _note_other_versions(corpus, made_with)
            corpus = replace(corpus, config=corpus.config | paths)
        else:
            corpus = Corpus(
                out,
                dump(config) | paths,
                {"inputs": inputs, "made_with": [made_with]},
                config.pairs,
                [],
            )
        corpus.write_manifest()


def _note_other_versions(corpus: Corpus, made_with: dict[str, str]) -> None:
    if made_with not in corpus.source["made_with"]:
        corpus.source["made_with"].append(made_with)
        console.print(
            "This corpus was started with other versions or another OpenGL renderer, so its new "
            "shards may look a little different. The manifest lists both."
        )


def _gather(out: Path, plans: list[ShardPlan]) -> Corpus:
    """List every job's finished shards in the manifest."""
    with _manifest_lock(out):
        shards = [shard for plan in plans if (shard := _read_sidecar(out, plan))]
        corpus = replace(Corpus.read(out), shards=shards)
        corpus.write_manifest()
    return corpus


def _read_sidecar(folder: Path, plan: ShardPlan) -> Shard | None:
    try:
        return Shard.from_json(SIDECAR.read(folder / f"{plan.name}.json"))
    except (FileNotFoundError, InvarError):
        return None


def _is_whole(folder: Path, plan: ShardPlan) -> bool:
    shard = _read_sidecar(folder, plan)
    return shard is not None and not shard.damage(folder, hash_it=True)
