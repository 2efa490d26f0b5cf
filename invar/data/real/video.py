"""Video files, read by frame number and never by time, which drifts in real recordings."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import numpy as np

from invar._utils.files import atomic
from invar.errors import InvarError, first_line

SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi")
# Naming them keeps FFmpeg from taking a file as a playlist of other files or of URLs.
CONTAINERS = "mov,mp4,m4a,3gp,3g2,mj2,matroska,webm,avi"
MAX_SIDE = 8192
DEFAULT_FPS = 10.0


class Unreadable(InvarError):
    """One file of a recording, which the rest can do without."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} {reason}. Restore that file.")
        self.problem = f"{path} {reason}"


@dataclass(frozen=True)
class Index:
    count: int
    fps: float
    times: np.ndarray | None  # of each frame, as the file counts them. AVI has none.
    keyframes: np.ndarray


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, Any]]:
    if not path.is_file():
        raise Unreadable(path, "is missing")
    try:
        options = {"format_whitelist": CONTAINERS}
        with av.open(str(path.absolute()), options=options, metadata_errors="ignore") as file:
            if not file.streams.video or not file.streams.video[0].codec_context:
                raise Unreadable(path, "holds no video that FFmpeg decodes")
            stream = file.streams.video[0]
            if max(stream.width, stream.height) > MAX_SIDE:
                raise Unreadable(path, f"has frames of over {MAX_SIDE} px a side")
            yield file, stream
    except av.FFmpegError as error:
        raise Unreadable(path, f"is damaged ({error.strerror or first_line(error)})") from None


def stated_length(path: Path) -> int:
    """Frames, by the header alone where it says: quick even for a file of many episodes."""
    with _open(path) as (_, stream):
        return stream.frames or index(path).count


def index(path: Path) -> Index:
    status = path.stat() if path.exists() else None
    return _index(path, status and (status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=32)
def _index(path: Path, _version: object) -> Index:
    """Reads every packet, and decodes none."""
    times, keys, packets = [], [], 0
    with _open(path) as (file, stream):
        for packet in file.demux(stream):
            packets += bool(packet.size) and not packet.is_corrupt
            if packet.size and not packet.is_discard:  # a trimmed video keeps hidden frames
                times.append(packet.pts)
                keys.append(packet.is_keyframe)
        is_avi = file.format.name == "avi"  # whose header also counts dropped frames
        if not times or (packets < stream.frames and not is_avi):
            raise Unreadable(path, f"is cut short: it has {packets} of {stream.frames} frames")
        fps = float(stream.average_rate or DEFAULT_FPS)
    if is_avi or None in times or len(set(times)) < len(times):
        return Index(len(times), fps, None, np.zeros(0, int))
    return Index(len(times), fps, np.sort(times), np.flatnonzero(np.array(keys)[np.argsort(times)]))


def read_frames(path: Path, numbers: Iterable[int]) -> Iterator[np.ndarray]:
    """Upright (H, W, 3) uint8 frames, one at a time. `numbers` must not fall."""
    found, at = index(path), -1
    with _open(path) as (file, stream):
        stream.thread_type = "AUTO"
        frames = file.decode(stream)
        for number in numbers:
            ahead = found.keyframes[(found.keyframes > at + 1) & (found.keyframes <= number)]
            if found.times is not None and len(ahead):
                file.seek(int(found.times[ahead[-1]]), stream=stream)
                frames = file.decode(stream)
            while at < number:
                if (frame := next(frames, None)) is None:
                    break
                at = at + 1 if found.times is None else int(found.times.searchsorted(frame.pts))
            if frame is None or at != number or frame.is_corrupt:
                raise Unreadable(path, f"is damaged: frame {number} does not decode")
            pixels = frame.to_ndarray(format="rgb24")
            yield np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


@contextmanager
def video_writer(
    path: Path, fps: float, options: dict[str, str] | None = None
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that adds a frame. H.264 needs even sides: an odd last line is dropped."""
    with atomic(path) as partial, av.open(str(partial), "w", format="mp4") as file:
        stream: Any = file.add_stream("h264", Fraction(fps).limit_denominator(1001), options)

        def add(frame: np.ndarray) -> None:
            height, width = (side // 2 * 2 for side in frame.shape[:2])
            if not stream.codec_context.is_open:
                stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
            pixels = np.ascontiguousarray(frame[:height, :width])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))

        yield add
        file.mux(stream.encode())
