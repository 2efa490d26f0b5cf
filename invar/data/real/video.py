"""Video files, read by frame number and never by time, which drifts in real recordings."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path
from typing import Any

import av
import numpy as np

from invar._utils.files import atomic
from invar._utils.images import StoredFormat
from invar.data.real.display import Display
from invar.errors import InvarError, first_line

SUFFIXES = (
    ".mp4",
    ".mov",
    ".m4v",
    ".mkv",
    ".webm",
    ".avi",
    ".mts",
    ".m2ts",
    ".ts",
    ".mpg",
    ".wmv",
    ".flv",
    ".3gp",
)
# Naming them keeps FFmpeg from taking a file as a playlist of other files or of URLs.
CONTAINERS = "mov,mp4,m4a,3gp,3g2,mj2,matroska,webm,avi,mpegts,mpeg,asf,flv"
UNINDEXED = ("mpegts", "mpeg")  # These may start between keyframes, and they seek inexactly.
MAX_SIDE = 8192
DEFAULT_FPS = 10.0


class UnreadableFileError(InvarError):
    """One file of a recording is missing or damaged. The other files may still be used."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} {reason}. Restore that file.")
        self.problem = f"{path} {reason}"


@dataclass(frozen=True)
class VideoIndex:
    """A video's length and rate, and the numbers of its keyframes, which allow exact seeking."""

    count: int
    fps: float
    times: np.ndarray | None  # each frame's timestamp, in the file's units. AVI has none.
    keyframes: np.ndarray


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, Any]]:
    if not path.is_file():
        raise UnreadableFileError(path, "is missing")
    try:
        options = {"format_whitelist": CONTAINERS}
        with av.open(str(path.absolute()), options=options, metadata_errors="ignore") as file:
            if not file.streams.video or not file.streams.video[0].codec_context:
                raise UnreadableFileError(path, "holds no video that FFmpeg decodes")
            stream = file.streams.video[0]
            if max(stream.width, stream.height) > MAX_SIDE:
                raise UnreadableFileError(path, f"has frames of over {MAX_SIDE} px a side")
            yield file, stream
    except av.FFmpegError as error:
        raise UnreadableFileError(
            path, f"is damaged ({error.strerror or first_line(error)})"
        ) from None


def stated_length(path: Path) -> int:
    """The number of frames, from the header if it says, which is quick even for a long file."""
    with _open(path) as (_, stream):
        return stream.frames or index_video(path).count


def stored_format(path: Path) -> StoredFormat:
    with _open(path) as (_, stream):
        channels = stream.format.components if stream.format else []
        is_depth = len(channels) == 1 and channels[0].bits > 8
        return StoredFormat((stream.width, stream.height), is_depth)


def index_video(path: Path) -> VideoIndex:
    """Index a video. The result is cached until the file changes."""
    status = path.stat() if path.exists() else None
    return _index(path, status and (status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=32)
def _index(path: Path, _version: object) -> VideoIndex:
    """Read every packet, and decode only where packets may not be frames."""
    times = []
    is_keyframe = []
    packets = 0
    with _open(path) as (file, stream):
        for packet in file.demux(stream):
            packets += bool(packet.size) and not packet.is_corrupt
            if packet.size and not packet.is_discard:  # A trimmed video keeps hidden frames.
                times.append(packet.pts)
                is_keyframe.append(packet.is_keyframe)
        is_avi = file.format.name == "avi"  # Its header also counts dropped frames.
        if not times or (packets < stream.frames and not is_avi):
            raise UnreadableFileError(
                path, f"is cut short: it has {packets} of {stream.frames} frames"
            )
        fps = float(stream.average_rate or DEFAULT_FPS)
        is_unindexed = file.format.name in UNINDEXED
    if is_unindexed:
        with _open(path) as (file, stream):
            frames = _decode(file, stream)
            first = next(frames, None)
            if first is None:
                raise UnreadableFileError(path, "is damaged: no frame decodes")
            if first.interlaced_frame or None in times or min(times) < first.pts:
                # Packets may be fields, or frames that do not decode, so count the frames.
                return VideoIndex(1 + sum(1 for _ in frames), fps, None, np.zeros(0, int))
    if is_avi or None in times or len(set(times)) < len(times):
        return VideoIndex(len(times), fps, None, np.zeros(0, int))
    keyframes = np.flatnonzero(np.array(is_keyframe)[np.argsort(times)])
    return VideoIndex(len(times), fps, np.sort(times), keyframes)


def _decode(file: Any, stream: Any) -> Iterator[Any]:
    packets = file.demux(stream)
    if file.format.name in UNINDEXED:
        packets = dropwhile(lambda packet: not packet.is_keyframe, packets)
    return (frame for packet in packets for frame in packet.decode())


def read_frames(path: Path, numbers: Iterable[int]) -> Iterator[np.ndarray]:
    """Yield (H, W, 3) uint8 frames as a player shows them. `numbers` must be sorted."""
    video_index = index_video(path)
    times = video_index.times
    keyframes = video_index.keyframes
    position = -1
    display = None
    with _open(path) as (file, stream):
        stream.thread_type = "AUTO"
        frames = _decode(file, stream)
        margin = int(2 / stream.time_base) if file.format.name in UNINDEXED else 0
        for number in numbers:
            before = keyframes[: keyframes.searchsorted(number, "right")]
            skips = len(before) and before[-1] > position + 1
            if times is not None and skips and times[before[-1]] - margin > times[position + 1]:
                file.seek(int(times[before[-1]]) - margin, stream=stream)
                frames = _decode(file, stream)
            while position < number:
                frame = next(frames, None)
                if frame is None:
                    break
                position = position + 1 if times is None else int(times.searchsorted(frame.pts))
            if frame is None or position != number or frame.is_corrupt:
                raise UnreadableFileError(path, f"is damaged: frame {number} does not decode")
            display = display or Display(stream, frame)
            yield display(frame)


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
                stream.height = height
                stream.width = width
                stream.pix_fmt = "yuv420p"
            pixels = np.ascontiguousarray(frame[:height, :width])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))

        yield add
        file.mux(stream.encode())
