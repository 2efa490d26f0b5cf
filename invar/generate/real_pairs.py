"""A corpus of real pairs: each of a twin's frames stands in for a randomized view of its render."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from invar._utils.folders import check_same
from invar._utils.progress import console
from invar.config import dump
from invar.data.real.twin import Twin
from invar.data.shards import Corpus, Shard
from invar.data.shards.manifest import CorpusInputs
from invar.errors import InvarError
from invar.generate.config import RenderConfig
from invar.generate.plan import ShardPlan, plan_split
from invar.generate.resume import CorpusWriter
from invar.sim.twin_scene import DescribeScene
from invar.sim.workers import WorkerPool

MIN_FRAMES = 2

Frames = list[tuple[str, int]]  # Each frame's camera, and its row in the twin's states.


def render_real_pairs(config: RenderConfig, writer: CorpusWriter, pool: WorkerPool) -> Corpus:
    """Pair the twin's frames. All go to the train split, since its other episodes are the test."""
    assert config.twin
    twin = Twin.open(Path(config.twin).expanduser())
    episodes = list(config.twin_episodes) or twin.first_half_episodes()
    episode_hashes = {twin.episode_hash(name) for name in episodes}
    frames = _choose_frames(twin, episodes, config.pairs)
    (scene,) = pool.run([DescribeScene(twin.scene, twin.qpos, twin.cameras)])
    if scene.untracked_objects:
        console.print(f"Warning: {untracked_warning(scene.untracked_objects)}")
    inputs: CorpusInputs = {
        "twin": twin.fingerprint,
        "scene": scene.hash,
        "episodes": episodes,
        "real_episodes": sorted(episode_hashes | {twin.frame_hashes[frame] for frame in frames}),
    }
    corpus = Corpus(writer.out, dump(config), {"inputs": inputs}, len(frames), [])

    def resume(stored: Corpus) -> Corpus:
        check_same(writer.out, _identity(stored), _identity(corpus))
        return replace(corpus, shards=stored.shards)

    writer.start(corpus, resume)
    plans = plan_split(config, "train", len(frames))
    jobs: dict[ShardPlan, Callable[[], Shard]] = {}
    for plan in plans:
        shard_frames = frames[plan.first_pair : plan.first_pair + plan.count]
        jobs[plan] = partial(_pair_shard, config, writer.out, plan, twin, shard_frames)
    return writer.complete(pool, plans, jobs, "Pairing")


def untracked_warning(objects: list[str]) -> str:
    return (
        f"The twin's states never move {', '.join(objects)}, so it is treated as untracked, and "
        "the loss on real pairs covers only the robot and the tracked objects."
    )


def _pair_shard(
    config: RenderConfig, out: Path, plan: ShardPlan, twin: Twin, frames: Frames
) -> Shard:
    from invar.generate import real_shards

    return real_shards.pair_shard(config, out, plan, twin, frames)


def _choose_frames(twin: Twin, episodes: list[str], limit: int) -> Frames:
    """Choose at most `limit` frames, evenly spaced through all of the cameras' frames."""
    frames = [
        (camera, row)
        for camera, paths in twin.frames.items()
        for row in twin.rows(camera, episodes, len(paths))
    ]
    if len(frames) < MIN_FRAMES:
        raise InvarError(f"Those episodes of {twin.folder} hold {len(frames)} frame(s). Give more.")
    count = min(limit, len(frames))
    return [frames[index * len(frames) // count] for index in range(count)]


def _identity(corpus: Corpus) -> dict[str, object]:
    fields = ("height", "mesh_tolerance", "pairs_per_shard", "jpeg_quality", "protect")
    settings = {name: corpus.config[name] for name in fields}
    # The hashes follow from the rest, and would fill the screen if they differed.
    return (
        settings
        | dict(corpus.source["inputs"])
        | {"pairs": corpus.planned_pairs, "real_episodes": 0}
    )
