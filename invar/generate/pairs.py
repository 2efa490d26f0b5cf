"""What a worker does: episodes in, a shard of pairs out."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from invar.corpus import Pair, Sample, Shard, write_shard
from invar.errors import InvarError, suggest
from invar.generate import gate
from invar.generate.config import RenderConfig
from invar.generate.plan import ShardPlan, plan_shards
from invar.generate.sources import Episode, open_source
from invar.sim import appearance, camera, mjcf
from invar.sim.appearance.factor import Shot
from invar.sim.renderer import Renderer, shrink_mask

MAX_REJECTIONS_IN_A_ROW = 200


class PairMaker:
    def __init__(self, config: RenderConfig) -> None:
        for name in config.fixed:
            if name not in appearance.FACTORS:
                raise InvarError(f"'fixed' has no '{name}'. {suggest(name, appearance.FACTORS)}")
        self.config, self.source = config, open_source(config)

    def check(self) -> dict[str, Any]:
        """Make one pair, so that bad input fails before anything is written."""
        next(self._samples(plan_shards(self.config)[0], Counter(), lambda: None))
        return self.source.identity()

    def write(self, folder: Path, plan: ShardPlan, on_pair: Callable[[], None]) -> Shard:
        stats: dict[str, Any] = {}

        def timed() -> Iterator[Sample]:
            started, rejected = time.process_time(), Counter[str]()
            yield from self._samples(plan, rejected, on_pair)
            stats["rejected"] = dict(rejected)
            stats["cpu_seconds"] = round(time.process_time() - started, 2)

        return write_shard(folder, plan.name, plan.split, timed(), stats)

    def _samples(
        self, plan: ShardPlan, rejected: Counter[str], on_pair: Callable[[], None]
    ) -> Iterator[Sample]:
        """Go through new episodes until the shard is full."""
        made = failures = 0
        for number in itertools.count():
            episode = self.source.episode(
                plan.rng(self.config.seed, "physics", number), plan, number
            )
            with self.source.renderer(episode) as renderer:
                for result in self._pairs(episode, renderer, plan, number):
                    if isinstance(result, Pair):
                        yield result.encode(f"{plan.name}-{made:05d}", self.config.jpeg_quality)
                        made, failures = made + 1, 0
                        on_pair()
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
        self, episode: Episode, renderer: Renderer, plan: ShardPlan, number: int
    ) -> Iterator[Pair | str]:
        """Pairs from moments spread through an episode, or the reasons for rejecting them."""
        config, scene = self.config, episode.scene
        rng = plan.rng(config.seed, "views", number)
        data = mjcf.rest_state(scene.model)
        count = plan.pairs_per_episode
        steps = ((np.arange(count) + rng.random(count)) * len(episode.states) / count).astype(int)
        for index, step in enumerate(steps.tolist()):
            data.qpos[:] = episode.states[step]
            mujoco.mj_fwdPosition(scene.model, data)
            shot = Shot(renderer, data, self._viewpoint(rng, episode, data))
            mask = shrink_mask(shot.mask)
            if reason := gate.check_mask(np.isin(mask, scene.ids("robot", "object"))):
                yield reason
                continue
            looks = plan.rng(config.seed, "appearance", number, index)
            draws = [
                appearance.draw(looks, scene, plan.split, config.fixed) for _ in range(config.draws)
            ]
            clean, *randomized = views = [appearance.render(shot, drawn) for drawn in ({}, *draws)]
            if reason := next(filter(None, map(gate.check_exposure, views)), None):
                yield reason
                continue
            record = {
                "robot": episode.robot,
                "task": episode.task,
                "episode": episode.name or f"{plan.name}-{number:04d}",
                "step": step,
                "scene_hash": scene.hash,
                "camera": {"name": shot.viewpoint.name, **shot.camera},
                "state": {"qpos": episode.states[step].tolist()},
                "action": None if episode.actions is None else episode.actions[step].tolist(),
                "mask_ids": {id_: vars(scene.parts[id_]) for id_ in np.unique(mask).tolist()},
                "appearance": draws,
            }
            yield Pair(clean, randomized, mask, record)

    def _viewpoint(
        self, rng: np.random.Generator, episode: Episode, data: mujoco.MjData
    ) -> camera.Viewpoint:
        model = episode.scene.model
        own = {view.name: view for view in (camera.fixed(model, i) for i in range(model.ncam))}
        for name in self.config.cameras:
            if name not in (choices := [*own, camera.ORBIT]):
                raise InvarError(f"The scene has no camera '{name}'. {suggest(name, choices)}")
        name = str(rng.choice(self.config.cameras or list(own) or [camera.ORBIT]))
        return own.get(name) or camera.orbit(rng, *episode.scene.bounds(data))
