"""Drawing a corpus's samples again from their records, and filming their episodes.

Activate an OpenGL backend before using this.
"""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from invar._utils.progress import track
from invar.config import parse
from invar.data.real.video import video_writer
from invar.data.shards import SPLITS, Corpus, RenderedPair, Sample
from invar.errors import InvarError
from invar.generate.config import RenderConfig
from invar.generate.setup import RenderSetup, pose
from invar.generate.sources import EpisodeId
from invar.sim.randomization.factor import CameraShot
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import downsample_mask
from invar.sim.robots.control import CONTROL_HZ
from invar.sim.scene import Scene

MAX_VIDEO_FRAMES = 600
MIN_VIDEO_S = 4


def open_stage(corpus: Corpus) -> RenderSetup:
    if corpus.config.get("twin"):
        raise InvarError(f"{corpus.folder} holds real frames, which cannot be drawn again.")
    stage = RenderSetup(parse(RenderConfig, corpus.config))
    for name, value in stage.identity().items():
        if corpus.source["inputs"].get(name) != value:
            raise InvarError(f"The {name} that {corpus.folder} was made from changed. Restore it.")
    return stage


def redraw(stage: RenderSetup, sample: Sample) -> Sample:
    """From the record alone: no physics is run, and nothing is drawn at random."""
    record = sample.record
    scene = _same_scene(stage.source.scene(_from(record, EpisodeId)), sample)
    with stage.source.renderer(scene) as renderer:
        shot = CameraShot(
            renderer, pose(scene, record["state"]["qpos"]), _from(record["camera"], Viewpoint)
        )
        clean, *randomized = (view.image for view in stage.studio.views(shot, record["appearance"]))
    pair = RenderedPair(clean, randomized, downsample_mask(shot.mask), record)
    return pair.encode(sample.key, stage.config.jpeg_quality)


def count_identical(stage: RenderSetup, corpus: Corpus, limit: int) -> tuple[int, int]:
    """Redraw up to `limit` samples of each split: how many match byte for byte, of how many."""
    count, same = sum(min(limit, corpus.count(split)) for split in SPLITS), 0
    with track("Redrawing", count) as advance:
        for split in SPLITS:
            for sample in corpus.samples(split, limit):
                same += redraw(stage, sample).files == sample.files
                advance()
    return same, count


def film(stage: RenderSetup, sample: Sample, path: Path) -> None:
    """The sample's episode from its camera, clean beside its first appearance, as H.264."""
    record = sample.record
    episode = stage.source.episode(_from(record, EpisodeId))
    scene, viewpoint = _same_scene(episode.scene, sample), _from(record["camera"], Viewpoint)
    states = episode.states[:MAX_VIDEO_FRAMES]
    with (
        video_writer(path, min(CONTROL_HZ, max(1, len(states) // MIN_VIDEO_S))) as add,
        stage.source.renderer(scene) as renderer,
        track("Filming", len(states)) as advance,
    ):
        for qpos in states:
            shot = CameraShot(renderer, pose(scene, qpos), viewpoint)
            views = stage.studio.views(shot, record["appearance"][:1])
            add(np.hstack([view.image for view in views]))
            advance()


def _from(record: dict[str, Any], cls: Any) -> Any:
    return cls(**{field.name: record[field.name] for field in fields(cls)})


def _same_scene(scene: Scene, sample: Sample) -> Scene:
    if scene.hash != sample.record["scene_hash"]:
        raise InvarError(
            f"The scene of {sample.key} comes out differently here. Use the versions of invar and "
            "MuJoCo that the manifest names."
        )
    return scene
