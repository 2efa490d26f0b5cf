"""The camera's response: exposure and a per-channel affine grade, then blur, then noise."""

import numpy as np
from scipy.ndimage import gaussian_filter

from invar.sim.randomization.factor import Factor
from invar.sim.randomization.sampling import Appearance, FactorParams, seed, uniform

EXPOSURE_LIMITS = (0.7, 3.5)


class Sensor(Factor):
    """Simulates a camera's auto-exposure, white balance, blur, shot noise and read noise."""

    def sample(self, rng: np.random.Generator, split: str, earlier: Appearance) -> FactorParams:
        return {
            "target_brightness": uniform(rng, 0.3, 0.58),
            "auto_exposure": uniform(rng, 0.5, 1),  # 1 reaches the target
            "gain": uniform(rng, 0.88, 1.12, 3),
            "offset": np.round(
                rng.uniform(-0.06, 0.04) + rng.uniform(-0.015, 0.015, 3), 3
            ).tolist(),
            "blur": uniform(rng, 0, 1.1),  # sigma, in pixels
            "shot_noise": round(10 ** rng.uniform(-4.3, -2.9), 7),
            "read_noise": round(10 ** rng.uniform(-5.5, -4.2), 7),
            "seed": seed(rng),
        }

    def apply_to_image(self, image: np.ndarray, params: FactorParams) -> np.ndarray:
        # A camera makes up for dim light with gain, and gain brings noise.
        shortfall = 255 * params["target_brightness"] / max(image.mean(), 1)
        exposure = float(np.clip(shortfall ** params["auto_exposure"], *EXPOSURE_LIMITS))
        # NumPy is several times faster along a whole row than along one pixel's three channels.
        row = image.shape[1], 1
        gain, offset = (np.tile(np.float32(params[name]), row) for name in ("gain", "offset"))
        signal = (image * (exposure * gain / 255) + offset).clip(0, 1)
        signal = gaussian_filter(signal, params["blur"], axes=(0, 1), truncate=3)
        variance = exposure * params["shot_noise"] * signal + exposure**2 * params["read_noise"]
        noise = np.random.default_rng(params["seed"]).standard_normal(signal.shape, np.float32)
        return np.rint((signal + np.sqrt(variance) * noise).clip(0, 1) * 255).astype(np.uint8)
