"""What a worker does: episodes in, a shard of pairs out."""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from invar.data.shards import RenderedPair, Sample, Shard
from invar.data.shards.manifest import CorpusInputs
from invar.data.shards.sample import PairRecord
from invar.errors import InvarError
from invar.generate import label_check
from invar.generate.cameras import PATIENCE, CameraTally
from invar.generate.config import RenderConfig
from invar.generate.plan import ShardPlan, plan_shards
from invar.generate.records import describe_shot, write_timed_shard
from invar.generate.setup import RenderSetup
from invar.sim.randomization import CameraShot
from invar.sim.render.renderer import downsample_mask
from invar.sim.state import as_state
from invar.sim.workers import heartbeat

MAX_REJECTIONS_IN_A_ROW = 200

# A worker opens the config's files once, however many shards it renders.
worker_setup = lru_cache(maxsize=1)(RenderSetup)


def check_inputs(config: RenderConfig) -> CorpusInputs:
    """Try the config's files and names, and render one pair. Returns the hashes of the files."""
    setup = worker_setup(config)
    setup.check()
    next(make_samples(setup, plan_shards(config)[0], Counter()))
    return setup.identity()


def render_shard(config: RenderConfig, out: Path, plan: ShardPlan) -> Shard:
    rejected = Counter[str]()
    tally = CameraTally()
    samples = make_samples(worker_setup(config), plan, rejected, tally)
    return write_timed_shard(out, plan, samples, rejected, tally)


def make_samples(
    setup: RenderSetup, plan: ShardPlan, rejected: Counter[str], tally: CameraTally | None = None
) -> Iterator[Sample]:
    """Go through new episodes until the shard is full, counting the rejections by reason."""
    tally = tally or CameraTally()
    count = failures = 0
    for number in itertools.count():
        for camera, result in _render_episode(setup, plan, number, tally):
            if isinstance(result, RenderedPair):
                yield result.encode(plan.key(count), setup.config.jpeg_quality)
                tally.pairs[camera] += 1
                count += 1
                failures = 0
            else:
                rejected[result] += 1
                tally.rejected[camera][result] += 1
                failures += 1
                heartbeat()
            if count == plan.count:
                return
            if failures >= MAX_REJECTIONS_IN_A_ROW + PATIENCE * (len(tally.yields()) - 1):
                raise _unusable(failures, rejected.most_common(1)[0][0])


def _unusable(count: int, reason: str) -> InvarError:
    fix = "Check that the scene is lit and that its cameras see the robot, or try --camera orbit."
    if reason == label_check.CLIPPED:
        fix = "Give --calibration a file that was fitted to this scene, or leave it out."
    return InvarError(f"{count} views in a row were unusable (mostly '{reason}'). {fix}")


def _render_episode(
    setup: RenderSetup, plan: ShardPlan, number: int, tally: CameraTally
) -> Iterator[tuple[str, RenderedPair | str]]:
    """For steps spread through an episode, yield a camera and its pair, or why it is rejected."""
    config = setup.config
    randomizer = setup.randomizer
    count = plan.pairs_per_episode
    physics_rng = plan.rng(config.seed, "physics", number)
    episode_id = setup.source.choose(physics_rng, plan.split, plan.first_pair // count + number)
    episode = setup.source.episode(episode_id)
    view_rng = plan.rng(config.seed, "views", number)
    steps = ((np.arange(count) + view_rng.random(count)) * len(episode.states) / count).astype(int)
    with setup.source.renderer(episode.scene) as renderer:
        for index, step in enumerate(steps.tolist()):
            state = as_state(episode.states[step])
            data = episode.scene.pose(state)
            viewpoint = setup.sample_viewpoint(view_rng, episode.scene, data, tally)
            if config.heights:
                renderer.set_size(*config.frame_sizes[view_rng.integers(len(config.heights))])
            shot = CameraShot(renderer, data, viewpoint)
            reason = label_check.check_shot(shot) or label_check.check_grade(shot, randomizer)
            if reason:
                yield viewpoint.name, reason
                continue
            rng = plan.rng(config.seed, "appearance", number, index, *setup.appearance_key)
            appearances = [randomizer.sample(rng, plan.split) for _ in range(config.draws)]
            for appearance in appearances:
                if plan.split == "train" and rng.random() < config.own_colors:
                    appearance.pop("materials", None)
            views = randomizer.render_views(shot, appearances)
            if reason := label_check.check_views(shot, views):
                yield viewpoint.name, reason
                continue
            action = None if episode.actions is None else episode.actions[step]
            record: PairRecord = {
                "robot": episode_id.robot,
                "task": episode_id.task,
                "split": episode_id.split,
                "episode_seed": episode_id.episode_seed,
                "episode": f"{episode_id.task}-{episode_id.episode_seed}",
                "success": episode.success,
                **describe_shot(shot, randomizer.bank, step, state, action),
                "appearance": appearances,
            }
            if config.heights:
                record["size"] = [renderer.height, renderer.width]
            clean, *randomized = (view.image for view in views)
            pair = RenderedPair(clean, randomized, downsample_mask(shot.mask), record)
            yield viewpoint.name, pair
