"""Turning decoded video frames into the sRGB pictures that a player shows."""

from functools import cache
from typing import Any

import av.filter
import numpy as np

PQ = 16  # These are the transfer functions' codes in ITU-T H.273.
HLG = 18
BT2020 = 9
WHITE_NITS = 203  # HDR's reference white (ITU-R BT.2408)
HLG_PEAK_NITS = 1000
KNEE = 0.75  # Light above this share of white is compressed, and light below it is kept.
BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


class Display:
    """Converts the frames of one stream. `frame` is any of them.

    FFmpeg's scale filter reads each frame's matrix and range, which `to_ndarray` ignores before
    PyAV 16.
    """

    def __init__(self, stream: Any, frame: Any) -> None:
        self.transfer = stream.codec_context.color_trc
        self.is_wide = stream.codec_context.color_primaries == BT2020
        matrix = frame.side_data.get("DISPLAYMATRIX")
        self.matrix = (
            np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]] if matrix else (1, 0, 0, 1)
        )
        aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1
        width = round(frame.width * min(max(aspect, 0.25), 4))
        source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
        self.graph = av.filter.Graph()
        self.graph.link_nodes(
            self.graph.add("buffer", source),
            self.graph.add("scale", f"{width}:{frame.height}:flags=bilinear"),
            self.graph.add("format", "rgb48le" if self.transfer in (PQ, HLG) else "rgb24"),
            self.graph.add("buffersink"),
        ).configure()

    def __call__(self, frame: Any) -> np.ndarray:
        self.graph.push(frame)
        converted: Any = self.graph.pull()
        pixels = converted.to_ndarray()
        if self.transfer in (PQ, HLG):
            pixels = self._tone_map(pixels)
        a, b, c, d = self.matrix  # A pixel at (x, y) is shown at (ax + cy, bx + dy).
        if abs(b) > abs(a):
            pixels = pixels.swapaxes(0, 1)
        return np.array(pixels[:: -1 if b + d < 0 else 1, :: -1 if a + c < 0 else 1], order="C")

    def _tone_map(self, signal: np.ndarray) -> np.ndarray:
        light = _linear_light(self.transfer)[signal]
        if self.transfer == HLG:  # HLG encodes the scene's light, and the display adds a gamma.
            light *= HLG_PEAK_NITS * (light @ BT2020_LUMA)[..., None] ** 0.2
        light = (light @ BT2020_TO_SRGB.T if self.is_wide else light).clip(0) / WHITE_NITS
        peak = light.max(axis=2, keepdims=True).clip(KNEE)
        light *= (1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak
        encoded = np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
        return (255 * encoded).round().astype(np.uint8)


@cache
def _linear_light(transfer: int) -> np.ndarray:
    """Each 16-bit signal's light, by ITU-R BT.2100: nits for PQ, and 0 to 1 for HLG."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal > 0.5, bright, signal**2 / 3).astype(np.float32)
    root = signal ** (1 / 78.84375)
    ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
    return (10_000 * ratio ** (1 / 0.1593017578125)).astype(np.float32)
