import numpy as np
import pytest
from PIL import Image

from invar.eval.models import load_model_pair
from tests.helpers import DINOV2


@pytest.fixture(scope="session")
def real_weights():
    """DINOv2, beside a network that has learned nothing."""
    return load_model_pair(DINOV2, "random:test_vit", "cpu")


@pytest.fixture(scope="session")
def dinov2(real_weights):
    return real_weights.encoder


@pytest.fixture(scope="session")
def trained(encoder_path):
    return load_model_pair(str(encoder_path), device="cpu")


@pytest.fixture
def write_episodes(tmp_path):
    def write(name, episodes):
        for episode, frames in enumerate(episodes):
            folder = tmp_path / name / f"episode{episode}"
            folder.mkdir(parents=True)
            for number, frame in enumerate(frames):
                Image.fromarray(np.asarray(frame)).save(folder / f"{number}.png")
        return tmp_path / name

    return write
