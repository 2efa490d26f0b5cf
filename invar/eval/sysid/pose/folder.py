"""The output folder, which becomes a twin only when every camera fits."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from invar._utils import files, images
from invar._utils.folders import OutputFolder, check_same
from invar._utils.progress import track
from invar.data.real import twin
from invar.errors import InvarError
from invar.eval.sysid.pose.records import TwinRecord
from invar.eval.sysid.pose.rectify import Rectifier
from invar.eval.sysid.pose.scene_file import ASSETS
from invar.eval.sysid.pose.synced import CameraStream
from invar.sim import mjcf

UNFINISHED = "unfinished.json"
OVERLAY = "overlay.png"
SAMPLES = "samples"
JPEG_QUALITY = 95
# The scene comes first, since a folder without one does not open as a twin.
CONTENTS = (
    twin.SCENE,
    twin.METADATA,
    twin.QPOS,
    twin.EPISODES,
    twin.FRAMES,
    ASSETS,
    SAMPLES,
    OVERLAY,
)


@contextmanager
def claim(folder: Path, inputs: dict[str, Any]) -> Iterator[TwinRecord | None]:
    """Lock the folder. Yield the twin that `inputs` have already made, or clear a failed attempt.

    `OutputFolder.claim` would hold a failed attempt to its settings, which the user must change.
    """
    marker = twin.METADATA if _is_finished(folder) else UNFINISHED
    output = OutputFolder(folder, marker, twin.FORMAT, "twin")
    output.check_free()
    with output.lock():
        if _is_finished(folder):
            record = TwinRecord.read(folder)
            check_same(folder, record.inputs, inputs)
            _verify(folder, record)
            yield record
            return
        files.write_json(folder / UNFINISHED, {"inputs": inputs})
        for name in CONTENTS:
            files.remove(folder / name)
        yield None


def _is_finished(folder: Path) -> bool:
    return (folder / twin.METADATA).is_file() and not (folder / UNFINISHED).exists()


def _verify(folder: Path, record: TwinRecord) -> None:
    """Refuse a finished twin whose scene, states or frames have since been damaged."""
    stored = twin.Twin.open(folder)
    mjcf.load_scene(stored.scene)
    for name, camera in record.cameras.items():
        frames = stored.frames.get(name, {})
        if len(frames) != camera.frames:
            raise InvarError(
                f"{folder} has {len(frames)} of its {camera.frames} frames of '{name}'. Delete it, "
                "and run the command again."
            )
        for path in frames.values():
            images.read_image(path, images.MAX_PIXELS).load()


def write_frames(
    folder: Path, name: str, stream: CameraStream, rectifier: Rectifier, rows: Mapping[int, int]
) -> None:
    """Write one camera's rectified frames. `rows` maps the recording's rows to the twin's."""
    target = folder / twin.FRAMES / name
    target.mkdir(parents=True)
    digits = max(4, len(str(max(rows.values()))))
    with track(f"Frames of {name}", len(rows)) as advance:
        for row, frame in zip(rows.values(), stream.read(np.array(list(rows))), strict=True):
            rectifier(frame).save(target / f"{row:0{digits}d}.jpg", quality=JPEG_QUALITY)
            advance()


def write_samples(folder: Path, name: str, stream: CameraStream, rows: list[int]) -> None:
    """Write some frames as they were recorded, for the user to read --points from."""
    target = folder / SAMPLES / name
    target.mkdir(parents=True)
    size = stream.frame_size()[::-1]
    for row, frame in zip(rows, stream.read(np.array(rows)), strict=True):
        Image.fromarray(frame).resize(size).save(target / f"{row}.jpg", quality=JPEG_QUALITY)


def write_failure(folder: Path, record: TwinRecord) -> None:
    files.write_json(folder / UNFINISHED, record.to_json())


def finish(
    folder: Path, record: TwinRecord, scene: str, qpos: np.ndarray, episodes: np.ndarray
) -> None:
    """Write the states, the record and the scene, which makes the folder a twin."""
    # Labels that are all plain numbers are saved as numbers.
    distinct = np.unique(episodes).tolist()
    if all(x.isdecimal() and len(x) < 19 and x == str(int(x)) for x in distinct):
        episodes = episodes.astype(np.int64)
    for name, array in ((twin.QPOS, qpos), (twin.EPISODES, episodes)):
        with files.atomic(folder / name) as partial, partial.open("wb") as file:
            np.save(file, array)
    files.write_json(folder / twin.METADATA, twin.FORMAT.stamp(record.to_json()))
    files.write_text(folder / twin.SCENE, scene)
    (folder / UNFINISHED).unlink()
