"""The gap between so101-clip and its twin, plain and calibrated.

python benchmarks/sim_to_real.py ENCODER DATA FOLDER

DATA holds so101-clip, so101-servo-logs and droid-many-rigs.
"""

import argparse
from pathlib import Path

import measure
import twin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder")
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    folder = args.folder
    real = "--real", args.data / "so101-clip"
    arm = "--recording", args.data / "so101-servo-logs", "--robot", "so101"

    def render(name: str, *flags: object) -> None:
        scene = "--mjcf", folder / "twin/scene.xml", "--states", folder / "twin/states.npy"
        frames = "--pairs", 200, "--height", 360, "--width", 312, "--fisheye-share", 0
        measure.invar(
            "render", "--config", "quickstart", *scene, *frames, *flags, "--out", folder / name
        )

    def unless_made(name: str, *command: object) -> None:
        if not (folder / name).exists():
            measure.invar(*command, "--out", folder / name)

    if not (folder / "twin").exists():
        twin.write(folder / "twin")
    render("plain")
    camera = "calibrate", "camera", *real, "--sim", folder / "plain"
    unless_made("graded.json", *camera, "--no-plate")
    unless_made("plate.json", *camera)
    unless_made("fitted.xml", "calibrate", "servos", *arm, "--json", folder / "fitted.json")
    for name in ("graded", "plate"):
        render(name, "--calibration", folder / f"{name}.json")

    reports = folder / Path(args.encoder).name
    probes = "--encoder", args.encoder, *real, "--other-rig", args.data / "droid-many-rigs"
    for name, command in (
        ("plain", ("gap", *arm)),
        ("graded", ("ood",)),
        ("plate", ("gap", *arm, "--mjcf", folder / "fitted.xml")),
    ):
        print(f"\n{name}", flush=True)
        measure.invar("eval", *command, *probes, "--sim", folder / name, "--out", reports / name)


if __name__ == "__main__":
    main()
