"""Recordings in which each frame shows its own number."""

import os

import av
import numpy as np
from PIL import Image

BITS = 10


def frame(number, shape=(48, 80)):
    bits = 255 * (number >> np.arange(BITS) & 1)
    row = bits[np.arange(shape[1]) * BITS // shape[1]]
    return np.ascontiguousarray(np.broadcast_to(row[None, :, None], (*shape, 3)), np.uint8)


def number_of(pixels):
    width = pixels.shape[1]
    columns = (2 * np.arange(BITS) + 1) * width // (2 * BITS)
    return int((pixels[len(pixels) // 2, columns, 0] > 128) @ (1 << np.arange(BITS)))


def numbers_in(clip, requested=None):
    return [number_of(pixels) for pixels in clip.read(requested or range(clip.count))]


def write_video(path, numbers, codec="h264", times=None, format=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format, options=options) as file:
        stream = file.add_stream(codec, rate=10, options={"g": "7"})
        stream.height = 64
        stream.width = 80
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for index, number in enumerate(numbers):
            picture = av.VideoFrame.from_ndarray(frame(number, (64, 80)), "rgb24")
            picture.pts = times[index] if times else index
            file.mux(stream.encode(picture))
        file.mux(stream.encode())
    # Run as root, SVT-AV1 makes its caller a real-time thread. Later tests' processes would
    # inherit that, and starve each other.
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path


def write_pictures(folder, names, first=0):
    for number, name in enumerate(names, first):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame(number)).save(folder / name)
