"""What a worker does for real pairs: a twin's frames in, a shard out."""

import time
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from invar.data.shards import RenderedPair, Sample, Shard, write_shard
from invar.generate.pairs import describe_parts
from invar.sim import mjcf
from invar.sim.randomization import DomainRandomizer
from invar.sim.randomization.factor import CameraShot
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer, downsample_mask
from invar.sim.scene import Scene
from invar.sim.tool_frames import untracked_objects

if TYPE_CHECKING:
    from invar.generate.real_pairs import RealShard


def write_real_shard(job: "RealShard") -> Shard:
    stats: dict[str, Any] = {"rejected": {}}

    def samples() -> Iterator[Sample]:
        started = time.process_time()
        for index, pair in enumerate(_pairs(job)):
            yield pair.encode(f"{job.name}-{index:05d}", job.config.jpeg_quality)
        stats["cpu_seconds"] = round(time.process_time() - started, 2)

    return write_shard(job.folder, job.name, "train", samples(), stats)


def _pairs(job: "RealShard") -> Iterator[RenderedPair]:
    twin = job.twin
    scene = mjcf.load_scene(twin.scene)
    robot = scene.model.names.split(b"\0")[0].decode(errors="replace")
    studio = DomainRandomizer(TextureBank(None, None, protect=job.config.protect))
    ignored = _ignored_parts(scene, twin.qpos)
    for camera, frames in groupby(job.frames, key=lambda frame: frame[0]):
        height, width = twin.frame_size(camera)
        scale = job.config.height / min(height, width)
        size = round(scale * height), round(scale * width)
        with Renderer(scene, *size, job.config.mesh_tolerance) as renderer:
            for _, row in frames:
                shot = CameraShot(
                    renderer, mjcf.posed(scene.model, twin.qpos[row]), Viewpoint(camera)
                )
                parts = describe_parts(shot, studio.supplies)
                for part in ignored.intersection(parts):
                    parts[part]["ignored"] = True
                record = {
                    "robot": robot,
                    "task": "real",
                    "split": "train",
                    "twin": twin.fingerprint,
                    "episode": f"real-{twin.episodes[row]}",
                    "step": row,
                    "scene_hash": scene.hash,
                    "camera": vars(shot.viewpoint) | shot.camera,
                    "state": {"qpos": twin.qpos[row].tolist()},
                    "action": None,
                    "mask_ids": parts,
                }
                real = twin.read(camera, [row], size)[0]
                yield RenderedPair(
                    studio.render(shot, {}).image, [real], downsample_mask(shot.mask), record
                )


def _ignored_parts(scene: Scene, states: np.ndarray) -> set[int]:
    """An untracked object is not where it is rendered, and any of the scenery may really be it."""
    if not (untracked := untracked_objects(scene, states)):
        return set()
    geoms = np.isin(scene.model.geom_bodyid, untracked)
    return {*scene.geom_part[geoms].tolist(), *scene.ids("scenery")}
