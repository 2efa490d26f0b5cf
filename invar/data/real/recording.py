"""A recording: clips by camera, and whatever was wrong with its files."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from invar._utils.files import natural_order
from invar._utils.progress import console
from invar.data.real import layout, lerobot
from invar.data.real.clips import Clip
from invar.errors import InvarError

PROBLEMS_SHOWN = 20


@dataclass(frozen=True)
class Recording:
    path: Path
    clips: list[Clip]
    problems: list[str]

    @property
    def cameras(self) -> list[str]:
        return sorted({clip.camera for clip in self.clips}, key=natural_order)

    def of(self, camera: str) -> list[Clip]:
        return [clip for clip in self.clips if clip.camera == camera]

    @property
    def fingerprint(self) -> str:
        listing = "".join(f"{clip.camera}{clip.digest()}" for clip in self.clips)
        return hashlib.sha256(listing.encode()).hexdigest()[:16]


def open_recording(path: Path) -> Recording:
    """Whatever is whole of a picture, a video, a folder, a pattern or a LeRobot dataset."""
    if not (path.exists() or layout.is_pattern(path)):
        raise InvarError(f"{path} does not exist. Check the path.")
    if path.is_file() and not path.name.lower().endswith(layout.SUFFIXES):
        raise InvarError(f"{path} is no picture or video. Give a {', '.join(layout.SUFFIXES)}.")
    problems: list[str] = []
    clips = [clip for clip in _find_clips(path, problems) if clip.count > 0]
    if not clips:
        raise InvarError(
            f"{path} holds no frames that can be read.{listed(problems)}\nGive pictures, videos or "
            "a LeRobot dataset that has cameras."
        )
    report(path, problems)
    return Recording(path, clips, list(dict.fromkeys(problems)))


def _find_clips(path: Path, problems: list[str]) -> list[Clip]:
    if lerobot.is_dataset(path):
        return lerobot.LeRobotDataset(path, problems).clips()
    if not (inside := lerobot.datasets_in(path)):
        return layout.find_clips(path, problems)
    return [
        replace(clip, episode=f"{folder.name}/{clip.episode}")
        for folder in inside
        for clip in lerobot.LeRobotDataset(folder, problems).clips()
    ]


def listed(problems: list[str]) -> str:
    distinct = list(dict.fromkeys(problems))
    more = [f"and {len(distinct) - PROBLEMS_SHOWN} more"] if distinct[PROBLEMS_SHOWN:] else []
    return "".join(f"\n  {line}" for line in distinct[:PROBLEMS_SHOWN] + more)


def report(path: Path, problems: list[str]) -> None:
    if problems:
        console.print(f"{path} is damaged or incomplete, and the rest is used:{listed(problems)}")
