"""Demonstrations, drawn clean, as a LeRobot dataset."""

from pathlib import Path

from invar.files import Format, write_json
from invar.folders import check_same, claim
from invar.policy.demos import Demos
from invar.policy.episodes import Photos, Rig
from invar.policy.workers import Workers
from invar.progress import track
from invar.recordings.lerobot import is_dataset
from invar.recordings.lerobot_writer import Writer

SOURCE = "invar.json"
FORMAT = Format("lerobot-source", 1, ("inputs",))


def write_dataset(demos: Demos, out: Path, size: tuple[int, int], workers: Workers) -> None:
    world = demos.about["world"]
    rig = Rig(tuple(world["default_cameras"]), size)
    inputs = {"demonstrations": demos.fingerprint, "size": list(size)}
    with claim(out, SOURCE, "dataset", flag="--lerobot"):
        if (out / SOURCE).exists():
            stored = FORMAT.read(out / SOURCE)["inputs"]
            check_same(out, stored, inputs, "give --lerobot another folder")
        if is_dataset(out):
            return
        write_json(out / SOURCE, FORMAT.stamp({"inputs": inputs}))
        joints, controls = workers.one("column_names", demos.layout(0))
        writer = Writer(
            folder=out,
            robot=world["robot"],
            task=world["task"],
            fps=world["hz"],
            cameras=rig.cameras,
            size=size,
            columns={"observation.state": joints, "action": controls},
        )
        _film(demos, writer, rig, workers)
        episodes = (demos.read(number)[0] for number in range(len(demos)))
        writer.finish(
            [{"observation.state": e.proprioception, "action": e.actions} for e in episodes]
        )


def _film(demos: Demos, writer: Writer, rig: Rig, workers: Workers) -> None:
    missing = [number for number in range(len(demos)) if not writer.has_videos(number)]
    with track("Filming", len(demos), len(demos) - len(missing)) as advance:
        for start in range(0, len(missing), workers.count):
            calls = {}
            for number in missing[start : start + workers.count]:
                demo, placed = demos.read(number)
                calls[number] = demos.layout(number), placed, demo.states, rig, 0, Photos()
            for number, frames in workers.at("draw", calls).items():
                writer.add_videos(number, frames[:, 0])
                advance()
