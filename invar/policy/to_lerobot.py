"""Exporting demonstrations as a LeRobot dataset, with clean renders as its videos."""

from pathlib import Path
from typing import TypedDict

from invar._utils.files import Format
from invar._utils.folders import OutputFolder
from invar._utils.progress import track
from invar.data.real.lerobot_writer import LeRobotWriter
from invar.policy.demos import Demos
from invar.policy.episodes import CameraRig
from invar.policy.jobs import NameColumns
from invar.sim.workers import WorkerPool


class DatasetSource(TypedDict):
    """The content of invar.json: the demonstrations' hash and the frame size."""

    inputs: dict[str, str | list[int]]


SOURCE = "invar.json"
FORMAT = Format[DatasetSource]("lerobot-source", 1, ("inputs",))


def write_dataset(demos: Demos, out: Path, size: tuple[int, int], workers: WorkerPool) -> None:
    """Write the dataset to `out`, or resume or repair it."""
    env_info = demos.metadata["world"]
    cameras = tuple(env_info["default_cameras"])
    rig = CameraRig(cameras, (size,) * len(cameras))
    source = DatasetSource(inputs={"demonstrations": demos.fingerprint, "size": list(size)})
    with OutputFolder(out, SOURCE, FORMAT, "dataset", "--lerobot").claim(source):
        joints, controls = workers.run([NameColumns(demos.spec(0))])[0]
        writer = LeRobotWriter(
            folder=out,
            robot=env_info["robot"] or env_info["task"],
            task=env_info["task"],
            fps=round(env_info["hz"]),
            cameras=rig.cameras,
            size=size,
            columns={"observation.state": joints, "action": controls},
        )
        _write_videos(demos, writer, rig, workers)
        episodes = map(demos.read, range(len(demos)))
        tables = [{"observation.state": e.proprioception, "action": e.actions} for e in episodes]
        writer.finish(tables)


def _write_videos(demos: Demos, writer: LeRobotWriter, rig: CameraRig, workers: WorkerPool) -> None:
    entries = enumerate(demos.metadata["episodes"])
    missing = [number for number, entry in entries if not writer.has_videos(number, entry["steps"])]
    with track("Rendering", len(demos), len(demos) - len(missing)) as advance:
        for start in range(0, len(missing), workers.count):
            jobs = {n: demos.render_job(n, rig) for n in missing[start : start + workers.count]}
            for number, frames in workers.run_on(jobs).items():
                writer.add_videos(number, [views[:, 0] for views in frames])
                advance()
