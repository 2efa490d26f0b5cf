import numpy as np
import pytest
import torch

from invar.eval.models import load_model_pair

FRAMES = np.random.default_rng(0).integers(0, 256, (6, 32, 48, 3), np.uint8)


@pytest.fixture
def counted(tmp_path, monkeypatch):
    """Loads a model afresh, with a list that gains the size of each batch that it encodes."""
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path / "cache"))

    def load(name="random:test_vit"):
        model = load_model_pair(str(name)).encoder
        sizes = []
        model.encoder.register_forward_hook(lambda _, frames, __: sizes.append(len(frames[0])))
        return model, sizes

    return load


def test_only_new_frames_sizes_and_weights_are_encoded(counted, encoder_path):
    counted()[0].features(FRAMES[1::2])
    model, sizes = counted()
    mixed = model.features(FRAMES)
    assert model.features(FRAMES[::-1]).cls.flip(0).equal(mixed.cls)
    assert sizes == [3]
    torch.testing.assert_close(mixed.patches, model.encoder(FRAMES).patches)
    assert model.features(FRAMES.reshape(6, 48, 32, 3)).patches.shape[1:3] == (3, 2)
    other, sizes = counted(encoder_path)
    other.features(FRAMES)
    assert sizes == [6]


def test_a_damaged_entry_is_encoded_again(counted, tmp_path):
    model, sizes = counted()
    before = model.features(FRAMES).cls
    entry = next((tmp_path / "cache/features").iterdir())
    entry.write_bytes(entry.read_bytes()[:-9])
    torch.testing.assert_close(model.features(FRAMES).cls, before)
    assert sizes == [6, 1]


def test_the_cache_keeps_to_its_size(counted, tmp_path, monkeypatch):
    monkeypatch.setenv("INVAR_CACHE_GB", "5e-6")
    counted()[0].features(FRAMES)
    assert 0 < sum(path.stat().st_size for path in (tmp_path / "cache/features").iterdir()) < 5000


def test_a_cache_that_cannot_be_written_stops_nothing(counted, tmp_path):
    (tmp_path / "cache").write_text("a file")
    model, sizes = counted()
    assert model.features(FRAMES).cls.equal(model.features(FRAMES).cls)
    assert sizes == [6, 6]
