"""Decoded pixels, against the standards' formulas for encoding them."""

import struct
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from invar._utils.images import is_depth_map, read_image
from invar.data.real.recording import open_recording
from tests.data.real.tools import numbers_in, write_video

COLORS = np.array([[200, 40, 40], [40, 180, 60], [50, 70, 210], [120, 120, 120]])
PICTURE = COLORS.reshape(2, 2, 3).repeat(16, axis=0).repeat(32, axis=1)
LUMA = {6: (0.299, 0.114), 1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}  # Kr and Kb, by H.273's code
SRGB_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]


def write(path, signal, matrix=1, full=False, bits=8, transfer=1, aspect=1):
    """Encode R'G'B' from 0 to 1 without loss, and with no conversion by FFmpeg."""
    red, blue = LUMA[matrix]
    luma = signal @ [red, 1 - red - blue, blue]
    chroma = [(signal[..., 2] - luma) / (2 - 2 * blue), (signal[..., 0] - luma) / (2 - 2 * red)]
    planes = [255 * luma if full else 16 + 219 * luma]
    planes += [128 + (255 if full else 224) * plane[::2, ::2] for plane in chroma]
    frame = av.VideoFrame(64, 32, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.zeros((plane.height, plane.line_size // (1 + (bits > 8))), f"u{1 + (bits > 8)}")
        rows[:, : plane.width] = (values * 2 ** (bits - 8)).round()
        plane.update(rows.tobytes())
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate=10, options={"qp": "0"})
        stream.width = 64
        stream.height = 32
        stream.pix_fmt = frame.format.name
        context = stream.codec_context
        context.colorspace = context.color_primaries = matrix
        context.color_range = 2 if full else 1
        context.color_trc = transfer
        context.sample_aspect_ratio = Fraction(aspect)
        file.mux(stream.encode(frame) + stream.encode())
    return path


def shown(path):
    (clip,) = open_recording(path).clips
    return next(clip.read([0]))


def quarters(pixels):
    height, width, _ = pixels.shape
    return pixels[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("matrix", LUMA)
def test_each_matrix_and_range_gives_the_colors_back(tmp_path, matrix, full, bits):
    pixels = shown(write(tmp_path / "a.mp4", PICTURE / 255, matrix, full, bits))
    np.testing.assert_allclose(quarters(pixels), quarters(PICTURE), atol=3)


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_gives_back_the_picture_that_was_placed_at_reference_white(tmp_path, transfer):
    nits = 203 * ((PICTURE / 255 + 0.055) / 1.055) ** 2.4 @ np.transpose(SRGB_TO_BT2020)
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 + 32 * 2413 * power) / (4096 + 32 * 2392 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
        bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
        signal = np.where(scene > 1 / 12, bright, np.sqrt(3 * scene))
    pixels = shown(write(tmp_path / "a.mp4", signal, 9, bits=10, transfer=transfer))
    np.testing.assert_allclose(quarters(pixels), quarters(PICTURE), atol=5)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_display_matrix_turns_and_mirrors(tmp_path, turns, mirrored):
    path = write(tmp_path / "a.mp4", PICTURE / 255)
    clockwise = np.linalg.matrix_power([[0, 1], [-1, 0]], turns)
    (a, b), (c, d) = 2**16 * np.diag([-1 if mirrored else 1, 1]) @ clockwise
    content = bytearray(path.read_bytes())
    at = content.index(b"tkhd") + 44
    content[at : at + 20] = np.array([a, b, 0, c, d], ">i4").tobytes()
    path.write_bytes(content)
    expected = np.rot90(PICTURE[:, ::-1] if mirrored else PICTURE, -turns)
    assert shown(path).shape == expected.shape
    np.testing.assert_allclose(quarters(shown(path)), quarters(expected), atol=3)


def test_wide_pixels_are_shown_wide(tmp_path):
    assert shown(write(tmp_path / "a.mp4", PICTURE / 255, aspect=1.5)).shape == (32, 96, 3)


@pytest.mark.parametrize("codec", ["h264", "mpeg2video"])
def test_a_transport_stream_seeks_exactly_even_if_it_starts_between_keyframes(tmp_path, codec):
    path = write_video(tmp_path / "a.ts", range(90), codec)
    (clip,) = open_recording(path).clips
    assert numbers_in(clip, [0, 41, 42, 42, 89]) == [0, 41, 42, 42, 89]
    content = path.read_bytes()
    path.write_bytes(content[len(content) // 188 // 3 * 188 :])
    (clip,) = open_recording(path).clips
    assert numbers_in(clip) == list(range(90 - clip.count, 90))


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_pngs_fill_the_range(tmp_path, bits):
    values = (PICTURE << (bits - 8)).astype(">u2")
    chunks = {
        b"IHDR": struct.pack(">2I5B", 64, 32, 16, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in values)),
        b"IEND": b"",
    }
    (tmp_path / "color.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
            for kind, data in chunks.items()
        )
    )
    Image.fromarray(values[..., 0].astype(np.uint16)).save(tmp_path / "grey.png")
    np.testing.assert_array_equal(read_image(tmp_path / "color.png", 64), PICTURE)
    np.testing.assert_array_equal(shown(tmp_path / "grey.png")[..., 1], PICTURE[..., 0])
    assert [is_depth_map(tmp_path / name) for name in ("color.png", "grey.png")] == [False, True]


def test_a_dark_frame_of_a_12_bit_clip_stays_dark(tmp_path):
    for number, value in enumerate([3200, 800]):
        Image.fromarray(np.full((8, 8), value, np.uint16)).save(tmp_path / f"{number}.png")
    (clip,) = open_recording(tmp_path).clips
    assert [pixels[0, 0, 0] for pixels in clip.read([0, 1])] == [200, 50]
