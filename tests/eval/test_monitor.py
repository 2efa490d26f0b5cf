import numpy as np
import pytest
import torch

import invar
from invar.data.real.recording import open_recording
from invar.data.real.sampling import resize_frame
from tests.helpers import DINOV2, recorded

SHAPE = (70, 112)


def sample(clip, count=4):
    numbers = np.linspace(0, clip.count - 1, count).astype(int).tolist()
    return np.stack([resize_frame(frame, SHAPE) for frame in clip.read(numbers)])


@pytest.fixture(scope="module")
def fitted():
    encoder = invar.load(DINOV2)
    episodes = [sample(clip) for clip in open_recording(recorded("franka-one-rig")).clips_of("0")]
    return encoder, invar.Monitor.fit(encoder, episodes[::2]), np.stack(episodes[1::2])


@pytest.mark.slow
def test_other_rigs_are_flagged_and_new_episodes_of_its_own_are_not(fitted):
    encoder, monitor, held_out = fitted
    others = np.stack(
        [sample(c, 1) for c in open_recording(recorded("droid-many-rigs")).clips_of("0")]
    )
    assert monitor(others).unfamiliar.all()
    reading = monitor(held_out)
    assert reading.score.shape == (6, 4)
    assert reading.unfamiliar.float().mean() < 0.25
    assert torch.equal(monitor(encoder(held_out)).score, reading.score)
    assert monitor(held_out[2, 1]).score == pytest.approx(reading.score[2, 1].item(), abs=1e-5)


@pytest.mark.slow
def test_a_saved_monitor_reads_the_same_and_only_with_its_encoder(fitted, tmp_path):
    encoder, monitor, held_out = fitted
    monitor.save(path := tmp_path / "ma caméra.safetensors")
    again = invar.Monitor.load(path, encoder)
    assert torch.equal(again(held_out[0]).score, monitor(held_out[0]).score)
    assert again.threshold == monitor.threshold
    with pytest.raises(invar.InvarError, match="already exists"):
        monitor.save(path)
    with pytest.raises(invar.InvarError, match="another encoder"):
        invar.Monitor.load(path, invar.load("random:test_vit"))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(invar.InvarError, match="not a saved monitor"):
        invar.Monitor.load(path, encoder)


def test_one_episode_is_enough_but_a_few_frames_or_another_size_are_not():
    encoder = invar.load("random:test_vit")
    frames = np.random.default_rng(0).integers(0, 256, (20, 32, 48, 3), np.uint8)
    strict, lax = (invar.Monitor.fit(encoder, frames, share) for share in (0.5, 0))
    assert 0 < strict.threshold < lax.threshold
    assert invar.Monitor.fit(encoder, [frames], 0).threshold == pytest.approx(lax.threshold, 1e-3)
    with pytest.raises(invar.InvarError, match="Resize them all alike"):
        lax(frames[:, :, :32])
    with pytest.raises(invar.InvarError, match="10 or more"):
        invar.Monitor.fit(encoder, frames[:9])


def test_a_saved_monitor_with_zeros_inside_is_refused(tmp_path):
    encoder = invar.load("random:test_vit")
    frames = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), np.uint8)
    path = tmp_path / "front.safetensors"
    invar.Monitor.fit(encoder, [frames]).save(path)
    path.write_bytes(path.read_bytes()[:-16] + bytes(16))
    with pytest.raises(invar.InvarError, match="damaged"):
        invar.Monitor.load(path, encoder)
