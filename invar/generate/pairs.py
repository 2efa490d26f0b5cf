"""What a worker does: episodes in, a shard of pairs out."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from invar.data.shards import RenderedPair, Sample, Shard, write_shard
from invar.errors import InvarError
from invar.generate import label_check
from invar.generate.plan import ShardPlan
from invar.generate.setup import RenderSetup, pose
from invar.generate.sources import Episode, EpisodeId
from invar.sim.randomization.factor import CameraShot
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.renderer import Renderer, downsample_mask

MAX_REJECTIONS_IN_A_ROW = 200


def write_pairs(
    stage: RenderSetup, folder: Path, plan: ShardPlan, on_pair: Callable[[], None]
) -> Shard:
    stats: dict[str, Any] = {}

    def counted() -> Iterator[Sample]:
        started, rejected = time.process_time(), Counter[str]()
        for sample in make_samples(stage, plan, rejected):
            yield sample
            on_pair()
        stats["rejected"] = dict(rejected)
        stats["cpu_seconds"] = round(time.process_time() - started, 2)

    return write_shard(folder, plan.name, plan.split, counted(), stats)


def make_samples(stage: RenderSetup, plan: ShardPlan, rejected: Counter[str]) -> Iterator[Sample]:
    """Go through new episodes until the shard is full."""
    config, source = stage.config, stage.source
    made = failures = 0
    for number in itertools.count():
        in_split = plan.first_pair // plan.pairs_per_episode + number
        origin = source.choose(plan.rng(config.seed, "physics", number), plan.split, in_split)
        episode = source.episode(origin)
        with source.renderer(episode.scene) as renderer:
            for result in _pairs(stage, origin, episode, renderer, plan, number):
                if isinstance(result, RenderedPair):
                    yield result.encode(f"{plan.name}-{made:05d}", config.jpeg_quality)
                    made, failures = made + 1, 0
                else:
                    rejected[result] += 1
                    failures += 1
                if made == plan.count:
                    return
                if failures == MAX_REJECTIONS_IN_A_ROW:
                    raise InvarError(
                        f"{failures} views in a row were unusable (mostly "
                        f"'{rejected.most_common(1)[0][0]}'). Check that the scene is lit and "
                        "that its cameras see the robot, or try --cameras '[orbit]'."
                    )


def _pairs(
    stage: RenderSetup,
    origin: EpisodeId,
    episode: Episode,
    renderer: Renderer,
    plan: ShardPlan,
    number: int,
) -> Iterator[RenderedPair | str]:
    """Pairs from moments spread through an episode, or the reasons for rejecting them."""
    config, scene, studio = stage.config, episode.scene, stage.studio
    rng, count = plan.rng(config.seed, "views", number), plan.pairs_per_episode
    steps = ((np.arange(count) + rng.random(count)) * len(episode.states) / count).astype(int)
    for index, step in enumerate(steps.tolist()):
        data = pose(scene, episode.states[step])
        shot = CameraShot(renderer, data, stage.draw_viewpoint(rng, scene, data))
        if reason := label_check.check_shot(shot):
            yield reason
            continue
        looks = plan.rng(config.seed, "appearance", number, index)
        draws = [studio.draw(looks, plan.split) for _ in range(config.draws)]
        for appearance in draws:
            if plan.split == "train" and looks.random() < config.own_colors:
                appearance.pop("materials", None)
        views = studio.views(shot, draws)
        if reason := next(
            filter(None, (label_check.check_view(shot, view) for view in views)), None
        ):
            yield reason
            continue
        record = {
            **vars(origin),
            "episode": origin.episode,
            "success": episode.success,
            "step": step,
            "scene_hash": scene.hash,
            "camera": vars(shot.viewpoint) | shot.camera,
            "state": {"qpos": episode.states[step].tolist()},
            "action": None if episode.actions is None else episode.actions[step].tolist(),
            "mask_ids": describe_parts(shot, studio.supplies),
            "appearance": draws,
        }
        clean, *randomized = (view.image for view in views)
        yield RenderedPair(clean, randomized, downsample_mask(shot.mask), record)


def describe_parts(shot: CameraShot, supplies: TextureBank) -> dict[int, dict[str, Any]]:
    """A record's `mask_ids`. Training keeps protected scenery, as it does the foreground."""
    scene = shot.renderer.scene
    protected = set(scene.geom_part[supplies.protected(scene)].tolist())
    return {
        id_: vars(scene.parts[id_]) | ({"protected": True} if id_ in protected else {})
        for id_ in sorted(shot.parts)
    }
