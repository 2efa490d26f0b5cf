"""What rendered and real pairs share: a sample's JSON record, and the writing of a shard."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from invar.data.shards import Sample, Shard, write_shard
from invar.data.shards.sample import PartRecord, ShotRecord
from invar.generate.cameras import CameraTally
from invar.generate.plan import ShardPlan
from invar.sim.randomization import CameraShot, TextureBank
from invar.sim.state import SceneState
from invar.sim.tool_frames import joints_to_tool
from invar.sim.workers import heartbeat


def describe_shot(
    shot: CameraShot, bank: TextureBank, step: int, state: SceneState, action: np.ndarray | None
) -> ShotRecord:
    scene = shot.renderer.scene
    parts: dict[int, PartRecord] = {
        id_: {"name": scene.parts[id_].name, "role": scene.parts[id_].role}
        for id_ in sorted(shot.parts)
    }
    for id_, joints in joints_to_tool(scene).items():
        if id_ in parts:
            parts[id_]["joints_to_tool"] = joints
    for id_ in shot.parts.intersection(bank.protected_parts(scene)):
        parts[id_]["protected"] = True
    return {
        "step": step,
        "scene_hash": scene.hash,
        "camera": {**vars(shot.viewpoint), **shot.camera},
        "state": state.to_record(),
        "action": None if action is None else action.tolist(),
        "mask_ids": parts,
    }


def write_timed_shard(
    out: Path,
    plan: ShardPlan,
    samples: Iterable[Sample],
    rejected: Counter[str],
    tally: CameraTally | None = None,
) -> Shard:
    """Write a shard, with a heartbeat for each sample. The counts are read after the last one."""
    stats: dict[str, Any] = {}

    def timed() -> Iterator[Sample]:
        started = time.process_time()
        for sample in samples:
            yield sample
            heartbeat(1)
        stats["rejected"] = dict(rejected)
        if tally:
            stats["cameras"] = tally.yields()
        stats["cpu_seconds"] = round(time.process_time() - started, 2)

    return write_shard(out, plan.name, plan.split, timed(), stats)
