"""What a worker does for real pairs: a twin's frames in, a shard out."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from invar.data.real.twin import Twin
from invar.data.shards import RenderedPair, Shard
from invar.data.shards.sample import PairRecord
from invar.generate.config import RenderConfig
from invar.generate.plan import ShardPlan
from invar.generate.real_pairs import Frames
from invar.generate.records import describe_shot, write_timed_shard
from invar.sim import mjcf
from invar.sim.randomization import CameraShot, DomainRandomizer, TextureBank
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer, downsample_mask
from invar.sim.scene import Scene
from invar.sim.state import SceneState
from invar.sim.tool_frames import untracked_objects


def pair_shard(
    config: RenderConfig, out: Path, plan: ShardPlan, twin: Twin, frames: Frames
) -> Shard:
    samples = (
        pair.encode(plan.key(index), config.jpeg_quality)
        for index, pair in enumerate(_pair_frames(config, twin, frames))
    )
    return write_timed_shard(out, plan, samples, Counter())


def _pair_frames(config: RenderConfig, twin: Twin, frames: Frames) -> Iterator[RenderedPair]:
    scene = mjcf.load_scene(twin.scene)
    bank = TextureBank(protect=config.protect)
    randomizer = DomainRandomizer(bank)
    ignored = _ignored_parts(scene, twin.qpos)
    for camera, camera_frames in groupby(frames, key=lambda frame: frame[0]):
        height, width = twin.frame_size(camera)
        scale = config.height / min(height, width)
        size = round(scale * height), round(scale * width)
        with Renderer(scene, *size, config.mesh_tolerance) as renderer:
            for _, row in camera_frames:
                state = SceneState(twin.qpos[row])
                shot = CameraShot(renderer, scene.pose(state), Viewpoint(camera))
                record: PairRecord = {
                    "robot": scene.name,
                    "task": "real",
                    "split": "train",
                    "twin": twin.fingerprint,
                    "episode": f"real-{twin.episodes[row]}",
                    **describe_shot(shot, bank, row, state, None),
                }
                for part in ignored & shot.parts:
                    record["mask_ids"][part]["ignored"] = True
                clean = randomizer.render(shot, {}).image
                real = twin.read(camera, [row], size)[0]
                yield RenderedPair(clean, [real], downsample_mask(shot.mask), record)


def _ignored_parts(scene: Scene, states: np.ndarray) -> set[int]:
    """The mask ids that have no label.

    An untracked object is not where it is rendered, and may really be in front of any scenery.
    """
    untracked = untracked_objects(scene, states)
    if not untracked:
        return set()
    geoms = np.isin(scene.model.geom_bodyid, untracked)
    return {*scene.geom_part[geoms].tolist(), *scene.ids("scenery")}
