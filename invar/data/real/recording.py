"""Opening a recording, in any of the supported layouts."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from invar._utils.files import natural_order
from invar._utils.progress import console
from invar.data.real import layout, lerobot, twin
from invar.data.real.clips import Clip, PictureClip
from invar.data.real.demonstrations import hdf5_files
from invar.errors import InvarError

PROBLEMS_SHOWN = 20
CAMERAS_SHOWN = 12
SIZES_CHECKED = 20  # clips of each camera


@dataclass(frozen=True)
class Recording:
    """The clips of every camera and episode, and the problems of files that were skipped."""

    path: Path
    clips: list[Clip]
    problems: list[str]

    @property
    def cameras(self) -> list[str]:
        return sorted({clip.camera for clip in self.clips}, key=natural_order)

    def clips_of(self, camera: str) -> list[Clip]:
        """One camera's clips."""
        return [clip for clip in self.clips if clip.camera == camera]

    @property
    def picture_files(self) -> list[Path]:
        return [path for clip in self.clips if isinstance(clip, PictureClip) for path in clip.paths]

    def describe(self) -> str:
        """What was understood: each camera's episodes, their lengths and their sizes."""
        total = len({clip.episode for clip in self.clips})
        lines = [f"Read {self.path} as:"]
        for camera in self.cameras[:CAMERAS_SHOWN]:
            clips = self.clips_of(camera)
            counts = sorted(clip.count for clip in clips)
            lengths = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
            episodes = ", ".join([clip.episode for clip in clips[:3]] + ["..."] * (len(clips) > 3))
            sizes = {clip.stored.size for clip in clips[:: -(-len(clips) // SIZES_CHECKED)]}
            lines.append(
                f"  {f'camera {camera}' if camera else 'one unnamed camera'}: {len(clips)} of "
                f"{total} episodes ({episodes}), {lengths} frames each, stored at "
                + " and ".join(f"{width}x{height}" for width, height in sorted(sizes)[:4])
            )
        more = len(self.cameras) - CAMERAS_SHOWN
        return "\n".join(lines + [f"  and {more} more cameras"] * (more > 0))

    @property
    def fingerprint(self) -> str:
        listing = "".join(f"{clip.camera}{clip.digest()}" for clip in self.clips)
        return hashlib.sha256(listing.encode()).hexdigest()[:16]


def open_recording(path: Path) -> Recording:
    """Open the intact part of a picture, a video, a folder, a pattern, LeRobot or HDF5."""
    if not (path.exists() or layout.is_pattern(path)):
        raise InvarError(f"{path} does not exist. Check the path.")
    if path.is_file() and not (path.name.lower().endswith(layout.SUFFIXES) or hdf5_files(path)):
        raise InvarError(
            f"{path} is not a picture, a video or HDF5 ({', '.join(layout.SUFFIXES)})."
        )
    problems: list[str] = []
    clips = [clip for clip in _find_clips(path, problems) if clip.count > 0]
    if not clips:
        raise InvarError(
            f"{path} holds no frames that can be read.{format_problems(problems)}"
            "\nGive pictures, videos or "
            "a LeRobot dataset that has cameras."
        )
    recording = Recording(path, clips, list(dict.fromkeys(problems)))
    console.print(recording.describe())
    warn_of_problems(path, problems)
    return recording


def _find_clips(path: Path, problems: list[str]) -> list[Clip]:
    if twin.is_twin(path):
        return layout.find_clips(path / twin.FRAMES / "{camera}/*.*", problems)
    datasets = lerobot.find_datasets(path)
    if not datasets and hdf5_files(path):
        from invar.data.real import hdf5

        try:
            if clips := hdf5.find_clips(path, problems):
                return clips
        except InvarError as error:  # They may hold only states, with videos beside them.
            problems.append(str(error))
    if not datasets:
        return [] if path.is_file() and hdf5_files(path) else layout.find_clips(path, problems)
    if datasets != [path] and (others := sorted(set(path.glob("[!.]*")) - set(datasets))):
        console.print(f"Skipping {len(others)} entries, such as {others[0]}: not LeRobot datasets.")
    return [
        clip if folder == path else replace(clip, episode=f"{folder.name}/{clip.episode}")
        for folder in datasets
        for clip in lerobot.LeRobotDataset(folder, problems).clips()
    ]


def format_problems(problems: list[str]) -> str:
    """The first distinct problems, each on an indented line of its own."""
    distinct = list(dict.fromkeys(problems))
    more = [f"and {len(distinct) - PROBLEMS_SHOWN} more"] if distinct[PROBLEMS_SHOWN:] else []
    return "".join(f"\n  {line}" for line in distinct[:PROBLEMS_SHOWN] + more)


def warn_of_problems(path: Path, problems: list[str]) -> None:
    """Warn of the files that were skipped, if there are any."""
    if problems:
        console.print(
            f"{path} is damaged or incomplete, and the rest is used:{format_problems(problems)}"
        )
