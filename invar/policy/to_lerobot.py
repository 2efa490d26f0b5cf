"""Demonstrations, drawn clean, as a LeRobot dataset."""

from pathlib import Path

from invar._utils.files import Format
from invar._utils.folders import OutputFolder
from invar._utils.progress import track
from invar.data.real.lerobot import is_dataset
from invar.data.real.lerobot_writer import LeRobotWriter
from invar.policy.demos import Demos
from invar.policy.episodes import CameraRig, PhotoFolders
from invar.policy.workers import Workers

SOURCE = "invar.json"
FORMAT = Format("lerobot-source", 1, ("inputs",))


def write_dataset(demos: Demos, out: Path, size: tuple[int, int], workers: Workers) -> None:
    world = demos.about["world"]
    rig = CameraRig(tuple(world["default_cameras"]), size)
    inputs = {"demonstrations": demos.fingerprint, "size": list(size)}
    with OutputFolder(out, SOURCE, FORMAT, "dataset", "--lerobot").claim({"inputs": inputs}):
        if is_dataset(out):
            return
        joints, controls = workers.one("column_names", demos.layout(0))
        writer = LeRobotWriter(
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


def _film(demos: Demos, writer: LeRobotWriter, rig: CameraRig, workers: Workers) -> None:
    missing = [number for number in range(len(demos)) if not writer.has_videos(number)]
    with track("Filming", len(demos), len(demos) - len(missing)) as advance:
        for start in range(0, len(missing), workers.count):
            calls = {}
            for number in missing[start : start + workers.count]:
                demo, placed = demos.read(number)
                calls[number] = demos.layout(number), placed, demo.states, rig, 0, PhotoFolders()
            for number, frames in workers.at("draw", calls).items():
                writer.add_videos(number, frames[:, 0])
                advance()
