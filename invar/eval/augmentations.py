"""Image augmentations, for probes that need no labels. Frames are (H, W, 3) uint8."""

import zlib

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation


def frame_rng(frame: np.ndarray) -> np.random.Generator:
    """An RNG seeded by the pixels, so that every probe makes the same copies and shares a cache."""
    return np.random.default_rng(zlib.crc32(frame.tobytes()))


def recolor(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Jitter the hue, saturation, exposure and gamma, and add noise."""
    hue = Rotation.from_rotvec(rng.uniform(-np.pi / 2, np.pi / 2) * np.ones(3) / 3**0.5)
    pixels = frame / 255 @ hue.as_matrix()
    gray = pixels.mean(axis=2, keepdims=True)
    pixels = (gray + rng.uniform(0.3, 1.5) * (pixels - gray)).clip(0, 1)
    gain = rng.uniform(0.5, 1.2) * rng.uniform(0.8, 1.2, 3)
    return _with_noise(gain * pixels ** rng.uniform(0.6, 1.6), rng.uniform(0, 0.03), rng)


def relight(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate dim, tinted light that falls off to one side, with its sensor noise."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in frame.shape[:2]), indexing="ij")
    slopes = rng.uniform(-0.25, 0.25, 2)
    warmth = rng.uniform(-0.2, 0.2)
    light = rng.uniform(0.25, 0.5) * (1 + slopes[0] * x + slopes[1] * y)
    return _with_noise(frame / 255 * light[..., None] * [1 + warmth, 1, 1 - warmth], 0.015, rng)


def warp(frame: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A random rotated and enlarged crop, and the 3x3 map from its (x, y, 1) to the frame's."""
    size = np.array(frame.shape[1::-1])
    angle = np.radians(rng.uniform(-15, 15))
    scale = rng.uniform(0.55, 0.72)
    linear = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    margin = (size - np.abs(linear) @ size).clip(min=0) / 2
    shift = size / 2 + margin * rng.uniform(-1, 1, 2) - linear @ size / 2
    to_frame = np.vstack([np.column_stack([linear, shift]), [0, 0, 1]])
    image = Image.fromarray(frame)
    affine = to_frame[:2].ravel().tolist()
    crop = image.transform(image.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    return np.asarray(crop), to_frame


def _with_noise(pixels: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    noisy = pixels + sigma * rng.standard_normal(pixels.shape)
    return np.rint(255 * noisy.clip(0, 1)).astype(np.uint8)
