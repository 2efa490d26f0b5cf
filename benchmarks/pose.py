"""How often `invar calibrate pose` finds a twin's camera again, after it has been moved.

python benchmarks/pose.py TWIN [TWIN ...] [--starts 10] [--cm 10] [--degrees 10]

Each start moves the camera by exactly that distance and angle, in random directions. The error is
the mean distance between where the fitted camera and the twin's own project the visible surface
of the robot and the objects, in the pixels of the twin's frames.
"""

import argparse
import tempfile
import time
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from invar.data.real.twin import Twin
from invar.eval.sysid.pose.calibrate import PoseFitError, calibrate_pose
from invar.eval.sysid.pose.config import PoseConfig
from invar.eval.sysid.pose.pinhole import Pinhole
from invar.eval.sysid.pose.records import CameraRecord
from invar.eval.sysid.pose.rendering import PinholeRenderer
from invar.eval.sysid.pose.scene_file import export_scene
from invar.eval.sysid.pose.trajectory import Trajectory
from invar.sim import mjcf
from invar.sim.render.gl import find_backend

TOLERANCE_PX = 3
SCORED_FRAMES = 24


@dataclass(frozen=True)
class Trial:
    """One perturbed start, and the reprojection error before and after the fit."""

    start_px: float
    error_px: float
    record: CameraRecord
    cpu_seconds: float
    wall_seconds: float

    @property
    def outcome(self) -> str:
        if self.record.problem:
            return "reported as failed"
        return "found" if self.error_px <= TOLERANCE_PX else "wrong, and not reported"


def surface_points(twin: Twin, name: str, camera: Pinhole) -> np.ndarray:
    points = []
    with PinholeRenderer(mjcf.load_scene(twin.scene), name, camera.size) as renderer:
        for row in twin.rows(name, twin.episode_names, SCORED_FRAMES):
            image = renderer.depth_image(twin.qpos[row], camera)
            rows, columns = np.argwhere(image.foreground)[::23].T
            pixels = np.column_stack([columns, rows]) + 0.5
            points.append(image.camera.unproject(pixels, image.depth[rows, columns]))
    return np.concatenate(points)


def perturb(camera: Pinhole, args: argparse.Namespace, rng: np.random.Generator) -> Pinhole:
    directions = rng.normal(size=(2, 3))
    axis, shift = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    zoom = np.log(args.zoom) * rng.choice([-1, 1])
    return camera.moved(np.r_[np.radians(args.degrees) * axis, args.cm / 100 * shift, zoom])


def perturb_states(twin: Twin, args: argparse.Namespace, rng: np.random.Generator) -> np.ndarray:
    model = mjcf.load_spec(twin.scene).compile()
    qpos = Trajectory(model, twin.qpos, twin.episodes).delayed(-args.lag)
    return rng.permutation(qpos) if args.shuffle else qpos


def run_trials(twin: Twin, name: str, args: argparse.Namespace) -> list[Trial]:
    model = mujoco.MjModel.from_xml_path(str(twin.scene))
    truth = Pinhole.from_model(model, name, twin.frame_size(name))
    points = surface_points(twin, name, truth)
    rng = np.random.default_rng([args.seed, zlib.crc32(f"{twin.name}/{name}".encode())])
    trials = []
    for _ in range(args.starts):
        start = perturb(truth, args, rng)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            scene = folder / "start.xml"
            scene.write_text(export_scene(mjcf.load_spec(twin.scene), {name: start}, folder))
            np.save(folder / "states.npy", perturb_states(twin, args, rng))
            config = PoseConfig(scene, twin.folder, [name], folder / "states.npy")
            cpu = time.process_time()
            wall = time.perf_counter()
            try:
                record = calibrate_pose(config, folder / "twin").cameras[name]
            except PoseFitError as failure:
                record = failure.record.cameras[name]
            seconds = (time.process_time() - cpu, time.perf_counter() - wall)
        error = truth.distance(as_pinhole(record), points)
        trial = Trial(truth.distance(start, points), error, record, *seconds)
        trials.append(trial)
        print(
            f"{twin.name}/{name}: {trial.start_px:.0f} px to {error:.1f} px, focal "
            f"{record.focal / truth.focal:.3f}, lag {record.lag:.2f}, score "
            f"{record.outline_score:.2f}, {seconds[0]:.1f} s: {record.problem or trial.outcome}",
            flush=True,
        )
    return trials


def as_pinhole(record: CameraRecord) -> Pinhole:
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, np.array(record.quaternion))
    return Pinhole(
        np.array(record.position),
        rotation.reshape(3, 3),
        record.focal,
        np.array(record.principal),
        (record.height, record.width),
    )


def summary(title: str, trials: list[Trial]) -> str:
    outcomes = Counter(trial.outcome for trial in trials)
    errors = [trial.error_px for trial in trials if not trial.record.problem] or [np.nan]
    return (
        f"| {title} | {outcomes['found']} of {len(trials)} | {outcomes['reported as failed']} | "
        f"{outcomes['wrong, and not reported']} | {np.median(errors):.1f} | {max(errors):.1f} | "
        f"{np.median([trial.cpu_seconds for trial in trials]):.1f} | "
        f"{max(trial.wall_seconds for trial in trials):.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("twins", nargs="+", type=Path, metavar="TWIN")
    parser.add_argument("--starts", type=int, default=10, help="for each camera")
    parser.add_argument("--cm", type=float, default=10)
    parser.add_argument("--degrees", type=float, default=10)
    parser.add_argument("--zoom", type=float, default=1, help="multiply or divide the focal length")
    parser.add_argument("--lag", type=float, default=0, help="advance the states by these frames")
    parser.add_argument("--shuffle", action="store_true", help="the states; every fit should fail")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    find_backend().activate()
    results = {
        f"{twin.name}, {name}": run_trials(twin, name, args)
        for twin in map(Twin.open, args.twins)
        for name in twin.cameras
    }
    results["All"] = [trial for trials in results.values() for trial in trials]
    print("| Camera | Found | Failed | Wrong | Median px | Worst px | CPU s | Longest wall s |")
    for title, trials in results.items():
        print(summary(title, trials))


if __name__ == "__main__":
    main()
