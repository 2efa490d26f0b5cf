"""Rendering a corpus's samples again from their records, and their episodes as video.

Activate an OpenGL backend before using this.
"""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, cast

import numpy as np

from invar._utils.progress import track
from invar.config import parse
from invar.data.real.video import video_writer
from invar.data.shards import SPLITS, Corpus, RenderedPair, Sample
from invar.data.shards.sample import PairRecord
from invar.errors import InvarError
from invar.generate.config import RenderConfig
from invar.generate.setup import RenderSetup
from invar.generate.sources import EpisodeId
from invar.sim.randomization.factor import CameraShot
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import downsample_mask
from invar.sim.scene import Scene
from invar.sim.state import SceneState

MAX_VIDEO_FRAMES = 600
MAX_VIDEO_HZ = 20  # The built-in tasks play in real time.
MIN_VIDEO_S = 4


def open_setup(corpus: Corpus) -> RenderSetup:
    """The setup that made a corpus, after a check that its input files have not changed."""
    if corpus.config.get("twin"):
        raise InvarError(f"{corpus.name} holds real frames, which cannot be rendered again.")
    if corpus.config.get("env"):  # A manifest must never make a module run.
        raise InvarError(
            f"{corpus.name} was rendered in an environment, which a stored file may not open. "
            "Run its `invar render` command again to check it."
        )
    setup = RenderSetup(parse(RenderConfig, corpus.config))
    for name, value in setup.identity().items():
        if corpus.source["inputs"].get(name) != value:
            raise InvarError(f"The {name} that {corpus.name} was made from changed. Restore it.")
    return setup


def rerender_sample(setup: RenderSetup, sample: Sample) -> Sample:
    """Render a sample from its record alone, with no physics and no random sampling."""
    record = cast(PairRecord, sample.record)
    scene = _same_scene(setup.source.scene(_from_record(record, EpisodeId)), sample)
    data = scene.pose(SceneState.from_record(record["state"]))
    with setup.source.renderer(scene) as renderer:
        renderer.set_size(*_frame_size(setup, sample))
        shot = CameraShot(renderer, data, _from_record(record["camera"], Viewpoint))
        views = setup.randomizer.render_views(shot, record["appearance"])
    clean, *randomized = (view.image for view in views)
    pair = RenderedPair(clean, randomized, downsample_mask(shot.mask), record)
    return pair.encode(sample.key, setup.config.jpeg_quality)


def count_identical(setup: RenderSetup, corpus: Corpus, limit: int) -> tuple[int, int]:
    """Rerender up to `limit` samples of each split. Returns how many match, and how many ran."""
    count = sum(min(limit, corpus.count(split)) for split in SPLITS)
    identical = 0
    with track("Rendering", count) as advance:
        for split in SPLITS:
            for sample in corpus.samples(split, limit):
                identical += rerender_sample(setup, sample).files == sample.files
                advance()
    return identical, count


def write_episode_video(setup: RenderSetup, sample: Sample, path: Path) -> None:
    """Write the sample's episode from its camera as H.264: clean, beside its first appearance."""
    record = cast(PairRecord, sample.record)
    episode = setup.source.episode(_from_record(record, EpisodeId))
    scene = _same_scene(episode.scene, sample)
    viewpoint = _from_record(record["camera"], Viewpoint)
    states = episode.states[:MAX_VIDEO_FRAMES]
    with (
        video_writer(path, min(MAX_VIDEO_HZ, max(1, len(states) // MIN_VIDEO_S))) as add_frame,
        setup.source.renderer(scene) as renderer,
        track("Filming", len(states)) as advance,
    ):
        renderer.set_size(*_frame_size(setup, sample))
        for state in states:
            shot = CameraShot(renderer, scene.pose(state), viewpoint)
            views = setup.randomizer.render_views(shot, record["appearance"][:1])
            add_frame(np.hstack([view.image for view in views]))
            advance()


def _frame_size(setup: RenderSetup, sample: Sample) -> tuple[int, int]:
    sizes = setup.config.frame_sizes
    size = tuple(sample.record.get("size", sizes[0]))
    if size not in sizes:
        raise InvarError(f"{sample.key} has the size {size}, which its corpus does not list.")
    return sizes[sizes.index(size)]


def _from_record(record: Mapping[str, Any], cls: Any) -> Any:
    return cls(**{field.name: record[field.name] for field in fields(cls)})


def _same_scene(scene: Scene, sample: Sample) -> Scene:
    if scene.hash != sample.record["scene_hash"]:
        raise InvarError(
            f"The scene of {sample.key} comes out differently here. Use the versions of invar and "
            "MuJoCo that the manifest names."
        )
    return scene
