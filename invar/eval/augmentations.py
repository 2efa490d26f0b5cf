"""Altered copies of a frame, for reads that need no labels. Frames are (H, W, 3) uint8."""

import zlib

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation


def rng_of(frame: np.ndarray) -> np.random.Generator:
    """A frame gets the same copies in every probe, so that their features are cached."""
    return np.random.default_rng(zlib.crc32(frame.tobytes()))


def recolour(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another hue, saturation, exposure and gamma, with noise."""
    turn = Rotation.from_rotvec(rng.uniform(-np.pi / 2, np.pi / 2) * np.ones(3) / 3**0.5)
    pixels = frame / 255 @ turn.as_matrix()
    grey = pixels.mean(axis=2, keepdims=True)
    pixels = (grey + rng.uniform(0.3, 1.5) * (pixels - grey)).clip(0, 1)
    gain = rng.uniform(0.5, 1.2) * rng.uniform(0.8, 1.2, 3)
    return _with_noise(gain * pixels ** rng.uniform(0.6, 1.6), rng.uniform(0, 0.03), rng)


def relight(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dim light, warmer or cooler, that falls off to one side, and the noise that it brings."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in frame.shape[:2]), indexing="ij")
    slopes, warmth = rng.uniform(-0.25, 0.25, 2), rng.uniform(-0.2, 0.2)
    light = rng.uniform(0.25, 0.5) * (1 + slopes[0] * x + slopes[1] * y)
    return _with_noise(frame / 255 * light[..., None] * [1 + warmth, 1, 1 - warmth], 0.015, rng)


def warp(frame: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A turned, shifted and enlarged window, and the 3x3 map from its (x, y, 1) to the frame's."""
    size = np.array(frame.shape[1::-1])
    angle, scale = np.radians(rng.uniform(-15, 15)), rng.uniform(0.55, 0.72)
    linear = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    room = (size - np.abs(linear) @ size).clip(min=0) / 2
    shift = size / 2 + room * rng.uniform(-1, 1, 2) - linear @ size / 2
    to_frame = np.vstack([np.column_stack([linear, shift]), [0, 0, 1]])
    picture, terms = Image.fromarray(frame), to_frame[:2].ravel().tolist()
    window = picture.transform(
        picture.size, Image.Transform.AFFINE, terms, Image.Resampling.BILINEAR
    )
    return np.asarray(window), to_frame


def _with_noise(pixels: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    noisy = pixels + sigma * rng.standard_normal(pixels.shape)
    return np.rint(255 * noisy.clip(0, 1)).astype(np.uint8)
