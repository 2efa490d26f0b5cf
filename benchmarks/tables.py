"""The time and the peak memory that it takes to read a states file, at two sizes.

python benchmarks/tables.py [--megabytes 4 40]

Each file is a CSV of 20 joints with six decimals, and is read in a new process. The memory is what
reading adds to the peak of a process that has imported everything.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mujoco
import numpy as np

from invar.data.real.states import read_recorded_episodes

JOINTS = [f"joint{number}" for number in range(20)]
BYTES_PER_ROW = 190


def write(path: Path, megabytes: float) -> None:
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        print(",".join(JOINTS), file=file)
        for _ in range(max(1, round(megabytes * 1e4 / BYTES_PER_ROW))):
            np.savetxt(file, rng.uniform(-1, 1, (100, len(JOINTS))), "%.6f", ",")


def read(path: Path) -> None:
    bodies = "".join(f'<body><joint name="{name}"/><geom size="1"/></body>' for name in JOINTS)
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    write(path.with_name("small.csv"), 0)
    read_recorded_episodes(path.with_name("small.csv"), model)
    before = peak_mb()
    started = time.process_time()
    (episode,) = read_recorded_episodes(path, model)
    seconds = time.process_time() - started
    sizes = f"{path.stat().st_size / 1e6:.0f} | {episode.qpos.nbytes / 1e6:.0f}"
    print(f"| {sizes} | {seconds:.2f} | {peak_mb() - before:.0f} | {peak_mb():.0f} |")


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6  # Linux counts in KiB.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", nargs="+", type=float, default=[4, 40])
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.read:
        read(args.read)
        return
    print("| File MB | States MB | CPU s | Added MB | Peak MB |", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for megabytes in args.megabytes:
            write(Path(scratch, "states.csv"), megabytes)
            subprocess.run(
                [sys.executable, __file__, "--read", f"{scratch}/states.csv"], check=True
            )


if __name__ == "__main__":
    main()
