"""Run the quickstart, and print its time, peak memory and disk use.

python benchmarks/quickstart.py NEW_FOLDER
"""

import argparse
from pathlib import Path

from measure import invar


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    if out.exists():
        parser.error(f"{out} exists, and resuming it would flatter the time")
    cost = invar("quickstart", "--out", out)
    disk = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e9
    minutes = cost.seconds / 60
    print(f"{minutes:.1f} minutes, {cost.peak_gb:.1f} GB of memory, {disk:.2f} GB on disk")


if __name__ == "__main__":
    main()
