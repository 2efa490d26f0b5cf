"""Color jitter and noise for a real frame, which has no randomized view of its own."""

import numpy as np
from PIL import Image, ImageEnhance

EXPOSURE = (0.3, 1.6)
CHANNEL_GAIN = (0.75, 1 / 0.75)
GAMMA = (0.7, 1 / 0.7)
SATURATION = (0.4, 1.4)
MAX_NOISE = 0.03


def jitter(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Jitter a frame, which is (H, W, 3) uint8."""

    def log_uniform(limits: tuple[float, float], count: int = 1) -> np.ndarray:
        low, high = np.log(limits)
        return np.exp(rng.uniform(low, high, count)).astype(np.float32)

    picture = ImageEnhance.Color(Image.fromarray(frame)).enhance(rng.uniform(*SATURATION))
    pixels = np.asarray(picture, np.float32) / 255
    pixels = log_uniform(EXPOSURE) * log_uniform(CHANNEL_GAIN, 3) * pixels ** log_uniform(GAMMA)
    pixels += rng.uniform(0, MAX_NOISE) * rng.standard_normal(pixels.shape, np.float32)
    return np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
