"""A corpus of real pairs: each of a twin's frames stands in for a randomized view of its render."""

from dataclasses import dataclass, replace
from pathlib import Path

from invar._utils.folders import OutputFolder, check_same
from invar._utils.progress import console, track
from invar.config import dump
from invar.data.real.twin import Twin
from invar.data.shards import Corpus, Shard
from invar.data.shards.manifest import FORMAT, MANIFEST
from invar.errors import InvarError
from invar.generate.config import RenderConfig
from invar.sim.twin_scene import DescribeScene
from invar.sim.workers import WorkerPool

MIN_FRAMES = 2


@dataclass(frozen=True)
class RealShard:
    """A job for a render worker: the frames of one shard, each as its camera and row."""

    twin: Twin
    frames: list[tuple[str, int]]
    config: RenderConfig
    folder: Path
    name: str

    def __call__(self) -> Shard:
        from invar.generate.real_shards import write_real_shard

        return write_real_shard(self)


def render_real_pairs(config: RenderConfig, out: Path) -> Corpus:
    """All go to the train split: the twin's other episodes are the test."""
    assert config.twin
    twin = Twin.open(Path(config.twin).expanduser())
    episodes = list(config.twin_episodes) or twin.first_episodes()
    episode_hashes = {twin.episode_hash(name) for name in episodes}
    frames = _choose_frames(twin, episodes, config.pairs)
    hashes = sorted(episode_hashes | {twin.frame_hashes[frame] for frame in frames})
    output = OutputFolder(out, MANIFEST, FORMAT, "corpus")
    output.check_free()
    with WorkerPool(config.workers) as pool, output.lock():
        (scene,) = pool.run([DescribeScene(twin.scene, twin.qpos, twin.cameras)])
        if scene.untracked_objects:
            console.print(f"Warning: {untracked_warning(scene.untracked_objects)}")
        inputs = {
            "twin": twin.fingerprint,
            "scene": scene.hash,
            "episodes": episodes,
            "real_episodes": hashes,
        }
        corpus = Corpus(out, dump(config), {"inputs": inputs}, len(frames), [])
        if (out / MANIFEST).exists():
            stored = Corpus.read(out)
            check_same(out, _identity(stored), _identity(corpus))
            whole = [shard for shard in stored.shards if not shard.damage(out, hash_it=True)]
            corpus = replace(corpus, shards=whole)
        corpus.write_manifest()
        step = config.pairs_per_shard
        jobs = [
            RealShard(twin, frames[first : first + step], config, out, f"train-{index:06d}")
            for index, first in enumerate(range(0, len(frames), step))
        ]
        missing = [job for job in jobs if job.name not in {shard.name for shard in corpus.shards}]
        with track("Pairing", len(frames), corpus.count("train")) as advance:
            for first in range(0, len(missing), pool.count):
                written = pool.run(missing[first : first + pool.count])
                shards = sorted([*corpus.shards, *written], key=lambda shard: shard.name)
                corpus = replace(corpus, shards=shards)
                corpus.write_manifest()
                advance(sum(shard.count for shard in written))
    return corpus


def untracked_warning(objects: list[str]) -> str:
    return (
        f"The twin's states never move {', '.join(objects)}, so its real place is taken as "
        "unknown. Real pairs teach only what the twin tracks, and erase no real scenery."
    )


def _choose_frames(twin: Twin, episodes: list[str], limit: int) -> list[tuple[str, int]]:
    """At most `limit`, evenly spaced through the cameras' frames."""
    every = [
        (camera, row)
        for camera, paths in twin.frames.items()
        for row in twin.rows(camera, episodes, len(paths))
    ]
    if len(every) < MIN_FRAMES:
        raise InvarError(f"Those episodes of {twin.folder} hold {len(every)} frame(s). Give more.")
    count = min(limit, len(every))
    return [every[index * len(every) // count] for index in range(count)]


def _identity(corpus: Corpus) -> dict[str, object]:
    fields = ("height", "mesh_tolerance", "pairs_per_shard", "jpeg_quality", "protect")
    settings = {name: corpus.config[name] for name in fields}
    # The hashes follow from the rest, and would fill the screen if they differed.
    return settings | corpus.source["inputs"] | {"pairs": corpus.planned_pairs, "real_episodes": 0}
